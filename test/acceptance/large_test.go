package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func largeNote(size int) Note { return Note{strings.Repeat("0123456789abcdef", size/16)} }

func awaitNoLiveBlob(r *rig.Rig) {
	r.Helper()
	r.Eventually("the blobs to go", func() bool {
		live, _ := r.Blobs()
		return len(live) == 0
	})
}

var _ = scenarios(
	rig.Scenario{Name: "bodies around the transport's limit arrive whole and leave no blob", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(2*time.Second))
		c, other := r.Container("notes"), r.Container("other")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error { return b.Send(m, "other") })
		got := rig.Collect[Note](other)
		r.Start(c, other)
		var sent []string
		for _, size := range []int{43 << 10, 45 << 10, 48 << 10, 64<<10 - 16, 64<<10 + 16, 1 << 20} {
			sent = append(sent, largeNote(size).Text)
			r.Send(largeNote(size), "notes")
		}
		rig.Equal(r, "the bodies are the same", slices.Equal(sorted(texts(got.Await(r, len(sent)))), sent), true)
		r.Eventually("blobs and their marks to go", func() bool {
			live, consumed := r.Blobs()
			return len(live)+len(consumed)+len(r.Rows("notes"))+len(r.Rows("other")) == 0
		})
	}},

	rig.Scenario{Name: "a large body outlives its retries and the poison queue", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(2))
		var sizes rig.List[int]
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			if sizes.Add(len(m.Text)) <= 2 {
				return errBroken
			}
			return nil
		})
		r.Start(c)
		r.Send(largeNote(128<<10), "notes")
		e := r.Poison("notes", 1)[0]
		live, _ := r.Blobs()
		rig.Equal(r, "blobs while in poison", len(live), 1)
		r.Retry(e)
		rig.Equal(r, "sizes", sizes.Await(r, 3), []int{128 << 10, 128 << 10, 128 << 10})
		awaitNoLiveBlob(r)
	}},

	rig.Scenario{Name: "a copy of a large message that was handled is dropped and not poisoned", Run: func(r *rig.Rig) {
		r.Send(largeNote(128<<10), "notes")
		raw := r.Take("notes", 1)[0]
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		r.Enqueue("notes", raw)
		awaitNoLiveBlob(r)
		r.Enqueue("notes", raw)
		r.Eventually("the copy", func() bool { return c.Stats().Duplicates == 1 })
		r.Drain("notes", c)
		rig.Equal(r, "runs and poison", []int{len(got.All()), r.Depth("notes-poison")}, []int{1, 0})
	}},

	rig.Scenario{Name: "headers up to their limit travel, whatever they hold, and survive a failure", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(1))
		got := rig.Collect[Note](c)
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error { return errors.New(strings.Repeat(`"\`, 1<<20)) })
		r.Start(c)
		values := []string{strings.Repeat("x", 32<<10-1), strings.Repeat("\"\x01", 16<<10-1)}
		for _, value := range values {
			r.Send(largeNote(11<<10), "notes", bus.WithHeader("H", value))
		}
		for _, g := range got.Await(r, 2) {
			rig.Equal(r, "the header is whole", slices.Contains(values, g.Headers["H"]), true)
		}
		for _, e := range r.Poison("notes", 2) {
			whole, body, err := bodies.Open(r.Context(), r.Storage(), e)
			r.Must(err)
			rig.Equal(r, "poison is whole", []bool{slices.Contains(values, whole.Headers["H"]), len(body) > 11<<10}, []bool{true, true})
			r.Contains(e.Failure.Error, `"\"\`, "…")
		}
	}},

	rig.Scenario{Name: "a body or headers over the limit are refused at the send", Run: func(r *rig.Rig) {
		client := sendonly.New(r.Open(backend.WithMaxBodySize(1 << 20)))
		for cure, err := range map[string]error{
			"WithMaxBodySize":   client.Send(r.Context(), largeNote(1<<20), "notes"),
			"WithMaxHeaderSize": client.Send(r.Context(), Note{}, "notes", bus.WithHeader("H", strings.Repeat("x", 32<<10))),
		} {
			rig.Equal(r, "too large", errors.Is(err, bus.ErrTooLarge), true)
			r.Contains(fmt.Sprint(err), cure)
		}
		live, _ := r.Blobs()
		rig.Equal(r, "messages and blobs", r.Depth("notes")+len(live), 0)
	}},

	rig.Scenario{Name: "large bodies stay within the memory budget whatever the concurrency", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMemoryBudget(300<<10))
		var running atomic.Int64
		var levels rig.List[int64]
		gate := make(chan struct{})
		handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, _ Note) error {
			levels.Add(running.Add(1))
			defer running.Add(-1)
			return waitFor(ctx, gate)
		})
		small := rig.Collect[Answer](c)
		r.Start(c)
		for range 5 {
			r.Send(largeNote(128<<10), "notes")
		}
		r.Send(largeNote(512<<10), "notes")
		r.Send(Answer{}, "notes")
		levels.Await(r, 1)
		small.Await(r, 1)
		close(gate)
		if most := slices.Max(levels.Await(r, 6)); most > 2 {
			r.Errorf("%d large bodies were in memory at once", most)
		}
	}},
)
