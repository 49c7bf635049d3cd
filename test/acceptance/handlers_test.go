package acceptance

import (
	"context"
	"encoding/base64"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type (
	Note   struct{ Text string }
	Answer struct{ Text string }

	noteStore   struct{ saved rig.List[string] }
	noteHandler struct{ store *noteStore }
	ctxLabel    struct{}
)

func (h *noteHandler) Handle(_ context.Context, _ *bus.Bus, m Note) error {
	h.store.saved.Add(m.Text)
	return nil
}

var errBroken = errors.New("it is broken")

// texts returns what some notes say, in the order they came.
func texts(got []rig.Got[Note]) (all []string) {
	for _, g := range got {
		all = append(all, g.Msg.Text)
	}
	return all
}

func sorted(all []string) []string { return slices.Sorted(slices.Values(all)) }

// waitFor blocks a handler until the scenario lets it go.
func waitFor(ctx context.Context, gate <-chan struct{}) error {
	select {
	case <-gate:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

var _ = scenarios(
	rig.Scenario{Name: "a message sent before its service ever ran reaches each kind of handler once", Run: func(r *rig.Rig) {
		r.Send(&Note{"hello"}, " Notes ")
		c := r.Container("NOTES")
		registered, injected := &noteStore{}, &noteStore{}
		handlers.Register(c, &noteHandler{registered})
		handlers.Inject[*noteHandler](c)
		c.Provide(func(s *noteStore) *noteHandler { return &noteHandler{s} }, func() *noteStore { return injected })
		byPointer := rig.Collect[*Note](c)
		r.Start(c)

		got := byPointer.Await(r, 1)[0]
		r.Drain("notes", c)
		rig.Equal(r, "handled", [][]string{registered.saved.All(), injected.saved.All()}, [][]string{{"hello"}, {"hello"}})
		rig.Equal(r, "runs", len(byPointer.All()), 1)
		rig.Equal(r, "metadata", []string{got.Msg.Text, got.Type, got.Source, got.CorrelationID}, []string{"hello", "acceptance.Note", "sendonly", got.ID})
		rig.Equal(r, "attempt", got.Attempt, 1)
	}},

	rig.Scenario{Name: "a failing handler gets five attempts and its message goes to poison untouched", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		var attempts rig.List[int]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			attempts.Add(b.Message().Attempt)
			return errors.Join(b.Send(Answer{}, "other"), errBroken)
		}, handlers.Named("breaker"))
		r.Start(c)
		const body = "{ \"Text\" :\t\"<ü>\",\n\"Extra\": 9007199254740993 }"
		began := time.Now()
		r.Send(bus.Raw{Type: "acceptance.Note", Body: []byte(body)}, "notes")

		e := r.Poison("notes", 1)[0]
		rig.Equal(r, "attempts", attempts.All(), []int{1, 2, 3, 4, 5})
		rig.Equal(r, "body", string(e.Data), body)
		rig.Equal(r, "failure", *e.Failure, envelope.Failure{Error: "it is broken", Service: "notes", Handler: "breaker", Attempts: 5, Time: e.Failure.Time})
		rig.Equal(r, "the time is set", e.Failure.Time.Before(began), false)
		rig.Equal(r, "sends of failed runs", r.Depth("other"), 0)
	}},

	rig.Scenario{Name: "each handler of a type has its own attempts and a retry from poison skips those that succeeded", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		var runs rig.List[string]
		var mended atomic.Bool
		add := func(name string, fails func(attempt int) bool, opts ...handlers.HandlerOption) {
			handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
				if runs.Add(name); fails(b.Message().Attempt) {
					return errBroken
				}
				return nil
			}, opts...)
		}
		add("fine", func(int) bool { return false })
		add("broken", func(int) bool { return !mended.Load() }, handlers.MaxAttempts(2))
		add("slow", func(attempt int) bool { return attempt < 3 })
		r.Start(c)
		r.Send(Note{}, "notes")

		e := r.Poison("notes", 1)[0]
		rig.Equal(r, "runs", runs.All(), []string{"fine", "broken", "slow", "broken", "slow", "slow"})
		mended.Store(true)
		r.Retry(e)
		runs.Await(r, 7)
		r.Drain("notes", c)
		rig.Equal(r, "runs after the retry", runs.All()[6:], []string{"broken"})
	}},

	rig.Scenario{Name: "a permanent error, a panic and a passed time limit are failures", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(2))
		handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, m Note) error {
			switch m.Text {
			case "permanent":
				return fmt.Errorf("wrapped: %w", bus.Permanent(errBroken))
			case "panic":
				panic("boom")
			}
			return waitFor(ctx, nil)
		}, handlers.TimeLimit(50*time.Millisecond))
		r.Start(c)
		want := map[string]struct {
			attempts int
			reason   string
		}{"permanent": {1, "it is broken"}, "panic": {2, "panic: boom"}, "slow": {2, "time limit of 50ms"}}
		for text := range want {
			r.Send(Note{text}, "notes", bus.WithID(text))
		}
		for _, e := range r.Poison("notes", 3) {
			rig.Equal(r, "attempts of "+e.ID, e.Failure.Attempts, want[e.ID].attempts)
			r.Contains(e.Failure.Error, want[e.ID].reason)
		}
	}},

	rig.Scenario{Name: "a retry waits for its back-off or for what the handler asked", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithBackoff(func(int) time.Duration { return time.Hour }))
		var at rig.List[time.Time]
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			switch at.Add(time.Now()) {
			case 1:
				return errBroken
			case 2:
				return bus.RetryAfter(700*time.Millisecond, errBroken)
			}
			return nil
		}, handlers.Backoff(func(int) time.Duration { return 300 * time.Millisecond }))
		r.Start(c)
		r.Send(Note{}, "notes")
		runs := at.Await(r, 3)
		if runs[1].Sub(runs[0]) < 300*time.Millisecond || runs[2].Sub(runs[1]) < 700*time.Millisecond {
			r.Errorf("a retry came early: %v", runs)
		}
	}},

	rig.Scenario{Name: "a poison container sees the failure and can send the message back", Run: func(r *rig.Rig) {
		c, poison := r.Container("notes", handlers.WithMaxAttempts(1)), r.Container("notes-poison")
		var runs rig.List[bus.Metadata]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			if runs.Add(b.Message()) == 1 {
				return errBroken
			}
			return nil
		})
		failures := rig.Collect[Note](poison)
		handlers.RegisterFunc(poison, func(_ context.Context, b *bus.Bus, _ Note) error { return b.Forward("notes") })
		others := rig.Collect[bus.Raw](poison)
		r.Start(c, poison)
		r.Send(Note{"again"}, "notes", bus.WithID("n-1"))
		r.Enqueue("notes", []byte("junk!"))

		f := failures.Await(r, 1)[0].Failure
		rig.Equal(r, "failure", []any{f.Error, f.Service, f.Attempts}, []any{"it is broken", "notes", 1})
		second := runs.Await(r, 2)[1]
		rig.Equal(r, "the retry", []any{second.ID, second.Attempt, second.Failure == nil}, []any{"n-1", 1, true})
		junk := others.Await(r, 1)[0]
		rig.Equal(r, "junk", string(junk.Msg.Body), "junk!")
		r.Contains(junk.Failure.Error, "CloudEvents")
	}},

	rig.Scenario{Name: "the poison queue can have another name", Run: func(r *rig.Rig) {
		name := "notes-dead"
		if r.Kind == "rabbitmq" {
			name = "notes.dead-letter"
		}
		c, poison := r.Container("notes", handlers.WithPoisonQueue(name)), r.Container("notes-poison", handlers.WithPoisonQueue(name))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error { return bus.Permanent(errBroken) })
		got := rig.Collect[Note](poison)
		r.Start(c)
		r.Send(Note{"dead"}, "notes")
		r.Eventually("the named queue to fill", func() bool { return r.Depth(name) == 1 })
		r.Start(poison)
		rig.Equal(r, "poison", texts(got.Await(r, 1)), []string{"dead"})
	}},

	rig.Scenario{Name: "middleware wraps a handler in order, hands it a context and decides its outcome", Run: func(r *rig.Rig) {
		var trail rig.List[string]
		wrap := func(name string) handlers.Middleware {
			return func(ctx context.Context, b *bus.Bus, msg any, next func(context.Context) error) error {
				trail.Add(name + " sees " + msg.(Note).Text)
				err := next(context.WithValue(ctx, ctxLabel{}, name))
				if name == "outer" && b.Message().Attempt == 1 {
					return errors.New("the commit failed")
				}
				return err
			}
		}
		c, other := r.Container("notes", handlers.WithMiddleware(wrap("outer"), wrap("inner"))), r.Container("other")
		handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, _ Note) error {
			trail.Add("handler in " + ctx.Value(ctxLabel{}).(string))
			return b.Send(Note{fmt.Sprint("attempt ", b.Message().Attempt)}, "other")
		})
		sent := rig.Collect[Note](other)
		r.Start(c, other)
		r.Send(Note{"x"}, "notes")
		sent.Await(r, 1)
		r.Drain("other", other)
		rig.Equal(r, "trail", trail.All(), slices.Repeat([]string{"outer sees x", "inner sees x", "handler in inner"}, 2))
		rig.Equal(r, "sends", texts(sent.All()), []string{"attempt 2"})
	}},

	rig.Scenario{Name: "a failed run sends nothing even if middleware runs it again or hides the error", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMiddleware(func(ctx context.Context, _ *bus.Bus, _ any, next func(context.Context) error) error {
			_, _, _ = next(ctx), next(ctx), next(ctx)
			return nil
		}))
		var runs rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if err := b.Send(m, "other"); runs.Add(m.Text) == 1 || m.Text == "fails" {
				return errors.Join(err, errBroken)
			}
			return nil
		})
		r.Must(c.Invoke(r.Context(), Note{"works"}))
		r.Must(c.Invoke(r.Context(), Note{"fails"}))
		r.Stop(c)
		r.Contains(string(r.Take("other", 1)[0]), "works")
		rig.Equal(r, "more sends", r.Depth("other"), 0)
	}},

	rig.Scenario{Name: "Invoke handles now, returns the error and dispatches the sends", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		defer r.Stop(c)
		var kept *bus.Bus
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if kept = b; m.Text == "bad" {
				return errBroken
			}
			return b.Send(Answer(m), "other")
		})
		rig.Equal(r, "the handler's error", errors.Is(c.Invoke(r.Context(), Note{"bad"}), errBroken), true)
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), Answer{})), "no handler for the type")
		r.Must(c.Invoke(r.Context(), Note{"good"}))
		r.Contains(string(r.Take("other", 1)[0]), `"data":{"Text":"good"}`)
		rig.Equal(r, "a late send", errors.Is(kept.Send(Note{}, "other"), bus.ErrFinished), true)
		rig.Equal(r, "poison", r.Depth("notes-poison"), 0)
	}},

	rig.Scenario{Name: "Handle retries and poisons by itself for a host that owns the queue", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithMaxAttempts(3))
		defer r.Stop(c)
		var attempts rig.List[int]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			attempts.Add(b.Message().Attempt)
			return errBroken
		})
		r.Send(Note{}, "notes")
		r.Must(c.Handle(r.Context(), base64.StdEncoding.AppendEncode(nil, r.Take("notes", 1)[0])))
		r.Must(c.Handle(r.Context(), r.Take("notes", 1)[0]))
		r.Must(c.Handle(r.Context(), r.Take("notes", 1)[0]))
		rig.Equal(r, "attempts", attempts.All(), []int{1, 2, 3})
		rig.Equal(r, "attempts noted", r.Poison("notes", 1)[0].Failure.Attempts, 3)
	}},
)
