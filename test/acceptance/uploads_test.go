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
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

const month = 30 * 24 * time.Hour

var uploadedNote = largeNote(96 << 10)

// purgeAfter purges as housekeeping would if the queue had been drained for so long.
func purgeAfter(r *rig.Rig, service string, d time.Duration) {
	r.Helper()
	for _, shard := range ledger.All(r.Storage(), service) {
		r.Must(shard.Purge(r.Context(), ledger.Purge{Cutoff: time.Now().Add(d), PoisonQueue: service + "-poison"}))
	}
}

func liveBlobs(r *rig.Rig) int {
	live, _ := r.Blobs()
	return len(live)
}

// failingSends returns a back end whose sends end in an error, after they were made or instead.
func failingSends(r *rig.Rig, areMade bool, cause error) *backend.Backend {
	return r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name != "send" {
			return do()
		}
		if areMade {
			r.Must(do())
		}
		return cause
	})
}

// neverConfirming returns a back end that leaves each upload as a crash right after
// its send or write would.
func neverConfirming(r *rig.Rig) *backend.Backend {
	return r.Intercepted(func(c rig.Call, do func() error) error {
		if slices.ContainsFunc(c.Ops, func(op persistence.Op) bool {
			return op.Action == persistence.Delete && strings.HasPrefix(op.Key, "b:")
		}) {
			return storage.Refuse(rig.ErrInjected)
		}
		return do()
	})
}

func subscribers(r *rig.Rig, n int) (containers []*handlers.HandlersContainer, got []*rig.List[rig.Got[Note]]) {
	for i := range n {
		c := r.Container(fmt.Sprint("reader", i))
		c.Subscribe("news")
		containers, got = append(containers, c), append(got, rig.Collect[Note](c))
	}
	r.Start(containers...)
	return containers, got
}

func isWhole(r *rig.Rig, got []rig.Got[Note]) {
	r.Helper()
	rig.Equal(r, "the bodies are whole", slices.ContainsFunc(got, func(g rig.Got[Note]) bool { return g.Msg != uploadedNote }), false)
}

var _ = scenarios(
	rig.Scenario{Name: "uploads are reused by a handler's retries through a queue outage", Run: func(r *rig.Rig) {
		_, got := subscribers(r, 3)
		var runs, puts atomic.Int64
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "put" {
				puts.Add(1)
			}
			if c.Name == "send" && runs.Load() < 3 {
				return transport.ErrLeaseLost // in doubt like any outage, but not waited out
			}
			return do()
		})
		source := r.Container("source", handlers.WithBackend(b))
		handlers.RegisterFunc(source, func(_ context.Context, b *bus.Bus, _ Answer) error {
			runs.Add(1)
			return b.Publish(uploadedNote, "news")
		})
		r.Start(source)
		r.Send(Answer{}, "source")
		for _, list := range got {
			isWhole(r, list.Await(r, 1))
		}
		awaitNoLiveBlob(r)
		rig.Equal(r, "runs and uploads", []int64{runs.Load(), puts.Load()}, []int64{3, 3})
	}},

	rig.Scenario{Name: "uploads are reused by a client with no store", Run: func(r *rig.Rig) {
		b := failingSends(r, false, rig.ErrInjected)
		seam.Open(b).Store = storage.NoStore{Err: storage.ErrNoStore}
		for range 3 {
			rig.Equal(r, "the send fails", errors.Is(sendonly.New(b).Send(r.Context(), uploadedNote, "notes", bus.WithID("1")), rig.ErrInjected), true)
		}
		rig.Equal(r, "blobs", liveBlobs(r), 1)
	}},

	rig.Scenario{Name: "uploads go at once when their send surely failed, unless an earlier try is in doubt", Run: func(r *rig.Rig) {
		for _, cause := range []error{transport.ErrFull, transport.ErrQueueNotFound} {
			err := sendonly.New(failingSends(r, false, cause)).Send(r.Context(), uploadedNote, "notes")
			rig.Equal(r, "the error", errors.Is(err, cause), true)
			rig.Equal(r, "blobs and rows", liveBlobs(r)+len(r.Rows("notes")), 0)
		}
		_ = sendonly.New(failingSends(r, true, rig.ErrInjected)).Send(r.Context(), uploadedNote, "notes", bus.WithID("1"))
		_ = sendonly.New(failingSends(r, false, transport.ErrFull)).Send(r.Context(), uploadedNote, "notes", bus.WithID("1"))
		rig.Equal(r, "the body is whole", arriving(r, 1)[0] == uploadedNote.Text, true)
	}},

	rig.Scenario{Name: "uploads are not shared with another body, or with a message that has arrived", Run: func(r *rig.Rig) {
		lossy, other := sendonly.New(failingSends(r, true, rig.ErrInjected)), Note{uploadedNote.Text + "!"}
		_ = lossy.Send(r.Context(), uploadedNote, "notes", bus.WithID("1"))
		_ = lossy.Send(r.Context(), other, "notes", bus.WithID("1"))
		rig.Equal(r, "both bodies came", slices.Equal(arriving(r, 2), []string{uploadedNote.Text, other.Text}), true)

		r.Send(uploadedNote, "notes", bus.WithID("1"))
		live, consumed := r.Blobs()
		rig.Equal(r, "blobs and marks", []int{len(live), len(consumed)}, []int{1, 2})
		rig.Equal(r, "the repeat came", len(arriving(r, 1)), 1)
	}},

	rig.Scenario{Name: "uploads that were cut off from their message or row go with housekeeping", Run: func(r *rig.Rig) {
		client := sendonly.New(failingSends(r, false, rig.ErrInjected))
		_ = client.Send(r.Context(), uploadedNote, "notes")
		noLog := r.Intercepted(func(c rig.Call, do func() error) error {
			if slices.ContainsFunc(c.Ops, func(op persistence.Op) bool {
				return !strings.HasPrefix(op.Key, "b:") && !strings.HasPrefix(op.Key, "x:")
			}) {
				return rig.ErrInjected
			}
			return do()
		})
		_ = sendonly.New(noLog).Send(r.Context(), uploadedNote, "notes", bus.InSession("k"))
		r.Must(ledger.For(r.Storage(), "notes", "k").Fill(r.Context(), &ledger.Record{Key: "s:tally:k"}, []byte(uploadedNote.Text), 0))
		purgeAfter(r, "notes", time.Hour)
		rig.Equal(r, "blobs while in doubt", liveBlobs(r), 3)
		purgeAfter(r, "notes", month)
		rig.Equal(r, "blobs and rows", liveBlobs(r)+len(r.Rows("notes")), 0)
	}},

	rig.Scenario{Name: "uploads that land after their caller gave up go with housekeeping", Run: func(r *rig.Rig) {
		var late func() error
		_ = sendonly.New(r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name != "put" {
				return do()
			}
			late = do
			return context.Canceled
		})).Send(r.Context(), uploadedNote, "notes")
		r.Must(late())
		rig.Equal(r, "blobs while in doubt", liveBlobs(r), 1)
		purgeAfter(r, "notes", month)
		rig.Equal(r, "blobs and rows", liveBlobs(r)+len(r.Rows("notes")), 0)
	}},

	rig.Scenario{Name: "uploads stay for a message that waits, is delayed, or is in a session's log", Run: func(r *rig.Rig) {
		unsure := sendonly.New(neverConfirming(r))
		r.Must(unsure.Send(r.Context(), uploadedNote, "later", bus.After(12*month)))
		r.Must(unsure.Send(r.Context(), uploadedNote, "notes", bus.InSession("k")))
		r.Send(uploadedNote, "notes") // confirmed, and so like those of builds that wrote no notes
		purgeAfter(r, "later", 12*month)
		purgeAfter(r, "notes", 24*month)
		rig.Equal(r, "blobs", liveBlobs(r), 3)
		rig.Equal(r, "the bodies are whole", slices.Equal(arriving(r, 2), []string{uploadedNote.Text, uploadedNote.Text}), true)
	}},

	rig.Scenario{Name: "uploads stay for a message that was forwarded, poisoned or retried later", Run: func(r *rig.Rig) {
		relay, c := r.Container("relay", handlers.WithForwardTo("stopped")), r.Container("notes")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			if b.Message().ID == "poisoned" {
				return bus.Permanent(errBroken)
			}
			return bus.RetryAfter(12*month, errBroken)
		})
		unsure := sendonly.New(neverConfirming(r))
		r.Must(unsure.Send(r.Context(), uploadedNote, "relay"))
		r.Must(unsure.Send(r.Context(), uploadedNote, "notes"))
		r.Must(unsure.Send(r.Context(), uploadedNote, "notes", bus.WithID("poisoned")))
		r.Start(relay, c)
		r.Take("stopped", 1)
		r.Poison("notes", 1)
		r.Eventually("both failures", func() bool { return c.Stats().Failures == 2 })
		purgeAfter(r, "relay", month)
		purgeAfter(r, "notes", month)
		rig.Equal(r, "blobs", liveBlobs(r), 3)
	}},

	rig.Scenario{Name: "uploads stay for a message that was set aside before any receiver saw it", Run: func(r *rig.Rig) {
		r.Must(sendonly.New(neverConfirming(r)).Send(r.Context(), uploadedNote, "notes"))
		wire := r.Take("notes", 1)[0]
		r.Enqueue("notes-poison", wire)
		r.Eventually("the poison message", func() bool { return r.Depth("notes-poison") == 1 })
		purgeAfter(r, "notes", month)
		purgeAfter(r, "notes", 2*month)
		e, err := envelope.Parse(wire)
		r.Must(err)
		_, _, err = bodies.Open(r.Context(), r.Storage(), e)
		r.Must(err)
	}},

	rig.Scenario{Name: "uploads stay for a deferred message and for a saga's data", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithBackend(neverConfirming(r)))
		var tokens rig.List[bus.Token]
		var resumed rig.List[rig.Got[Note]]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if b.Message().Resumed {
				resumed.Add(rig.Got[Note]{Msg: m})
				return nil
			}
			token, err := b.Defer()
			tokens.Add(token)
			return err
		})
		saga.Register(c, "hoard", hoardSaga{})
		r.Send(uploadedNote, "notes")
		r.Send(Answer{}, "notes")
		r.Start(c)
		token := tokens.Await(r, 1)[0]
		r.Eventually("both messages", func() bool { return c.Stats().Handled == 2 })
		r.Drain("notes", c)
		purgeAfter(r, "notes", month)

		hoard, err := saga.NewReader[Note](r.Backend(), "notes", "hoard").Get(r.Context(), "key")
		r.Must(err)
		rig.Equal(r, "the saga's data", len(hoard.Data.Text), 256<<10)
		r.Start(c)
		r.Must(r.Client().Resume(r.Context(), token))
		isWhole(r, resumed.Await(r, 1))
	}},

	rig.Scenario{Name: "uploads leave one by one, and a small message makes no note", Run: func(r *rig.Rig) {
		var calls rig.List[string]
		client := sendonly.New(r.Intercepted(func(c rig.Call, do func() error) error {
			calls.Add(c.Name)
			return do()
		}))
		r.Must(client.Send(r.Context(), Note{}, "notes"))
		r.Must(client.Send(r.Context(), Note{}, "notes"))
		rig.Equal(r, "the one look for a reader, and the calls of two small sends", calls.All(), []string{"get", "send", "send"})
		r.Must(client.SendBatch(r.Context(), slices.Repeat([]sendonly.Message{{Body: uploadedNote, Service: "notes"}}, 20)))
		unsent := 1
		for _, name := range calls.All() {
			if unsent += map[string]int{"put": 1, "send": -1}[name]; unsent > 8 {
				r.Fatalf("%d uploads waited for their send", unsent)
			}
		}
		rig.Equal(r, "notes that stay", r.Rows("notes"), nil)
	}},
)

// hoardSaga keeps data that is too large for a row.
type hoardSaga struct{}

func (hoardSaga) Define(d *saga.Definition[Note]) {
	saga.StartedBy(d, func(Answer) string { return "key" }, func(_ context.Context, s *saga.Instance[Note], _ Answer) error {
		s.Data.Text = largeNote(256 << 10).Text
		return nil
	})
}
