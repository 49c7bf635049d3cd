package acceptance

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var _ = scenarios(
	rig.Scenario{Name: "a session keeps its order across processes and retries", Run: func(r *rig.Rig) {
		keys := []string{"a", "b/ü'#", strings.Repeat("c", 1000)}
		done, running := map[string]*rig.List[string]{}, map[string]*atomic.Int64{}
		for _, key := range keys {
			done[key], running[key] = &rig.List[string]{}, &atomic.Int64{}
		}
		for range 2 {
			c := r.Container("notes", handlers.WithBackend(r.Open()))
			handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
				meta := b.Message()
				defer running[meta.Session].Add(-1)
				if running[meta.Session].Add(1) > 1 {
					r.Error("two messages of a session ran at once")
				}
				if m.Text == "003" && meta.Attempt < 3 {
					return bus.RetryAfter(100*time.Millisecond, errBroken)
				}
				done[meta.Session].Add(m.Text)
				return nil
			})
			r.Start(c)
		}
		var sent []string
		for _, key := range keys {
			sent = sendNotes(r, "notes", 8, bus.InSession(key))
		}
		for _, key := range keys {
			rig.Equal(r, "order", done[key].Await(r, len(sent)), sent)
		}
	}},

	rig.Scenario{Name: "different sessions run in parallel", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		started, gate := rig.Collect[Note](c), make(chan struct{})
		handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, _ Note) error { return waitFor(ctx, gate) })
		r.Start(c)
		r.Send(Note{"a1"}, "notes", bus.InSession("a"))
		r.Send(Note{"a2"}, "notes", bus.InSession("a"))
		r.Send(Note{"b1"}, "notes", bus.InSession("b"))
		rig.Equal(r, "running together", sorted(texts(started.Await(r, 2))), []string{"a1", "b1"})
		close(gate)
		started.Await(r, 3)
	}},

	rig.Scenario{Name: "a sender that dies mid-send does not block its session, and a repeat adds nothing", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(6*time.Second))
		dying := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" {
				return rig.ErrInjected
			}
			return do()
		})
		first := []bus.Option{bus.InSession("k"), bus.WithID("1")}
		rig.Equal(r, "it died", errors.Is(sendonly.New(dying).Send(r.Context(), largeNote(128<<10), "notes", first...), rig.ErrInjected), true)
		r.Send(Note{}, "notes", bus.InSession("k"), bus.WithID("2"))
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Send(largeNote(128<<10), "notes", first...)
		r.Start(c)
		r.Eventually("an empty store", func() bool { return len(r.Rows("notes")) == 0 })
		all := got.All()
		rig.Equal(r, "handled", []any{len(all), all[0].ID, len(all[0].Msg.Text), all[1].ID}, []any{2, "1", 128 << 10, "2"})
		awaitNoLiveBlob(r)
	}},

	rig.Scenario{Name: "a session carries on in order after its handler's process died", Run: func(r *rig.Rig) {
		var isDead atomic.Bool
		b := r.Intercepted(func(_ rig.Call, do func() error) error {
			if isDead.Load() {
				return storage.Refuse(rig.ErrInjected)
			}
			return do()
		})
		doomed := r.Container("notes", handlers.WithBackend(b), handlers.WithLease(2*time.Second))
		handlers.RegisterFunc(doomed, func(context.Context, *bus.Bus, Note) error {
			isDead.Store(true)
			return nil
		})
		sent := sendNotes(r, "notes", 4, bus.InSession("k"))
		r.Start(doomed)
		r.Eventually("the death", isDead.Load)
		r.Stop(doomed)

		next := r.Container("notes")
		got := rig.Collect[Note](next)
		r.Start(next)
		rig.Equal(r, "order", texts(got.Await(r, 4)), sent)
	}},

	rig.Scenario{Name: "a poisoned message lets those behind it pass and can be retried", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(2))
		var runs rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			if runs.Add(m.Text) <= 2 {
				return errBroken
			}
			return nil
		})
		sendNotes(r, "notes", 2, bus.InSession("k"))
		r.Start(c)
		runs.Await(r, 3)
		r.Retry(r.Poison("notes", 1)[0])
		rig.Equal(r, "runs", runs.Await(r, 4), []string{"000", "000", "001", "000"})
	}},

	rig.Scenario{Name: "a step's sends and events keep their order in a session, also when they are sent again", Run: func(r *rig.Rig) {
		reader, got := subscriber(r, "reader")
		source := r.Container("source")
		saga.Register(source, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error {
			in := bus.InSession("k")
			return errors.Join(s.Send(Note{"1"}, "reader", in), s.Publish(Note{"2"}, "news", in), s.Send(Note{"3"}, "reader", in))
		}})
		defer r.Stop(source)
		for range 2 {
			r.Must(source.Handle(r.Context(), foreignEvent("twice", "")))
		}
		got.Await(r, 3)
		r.Drain("reader", reader)
		rig.Equal(r, "order", texts(got.All()), []string{"1", "2", "3"})
	}},
)
