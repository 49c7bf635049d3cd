package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// TokenOrder asks a handler or a step to use a token.
type TokenOrder struct {
	Cancel, Resume bus.Token
}

func obey(_ context.Context, b *bus.Bus, m TokenOrder) error {
	if m.Cancel != "" {
		return b.Cancel(m.Cancel)
	}
	return b.Resume(m.Resume)
}

var _ = scenarios(
	rig.Scenario{Name: "a scheduled message comes unless its token cancels it first", Run: func(r *rig.Rig) {
		client, due := r.Client(), time.Now().Add(time.Second)
		kept, err := client.Schedule(r.Context(), Note{"kept"}, "notes", due)
		r.Must(err)
		cancelled, err := client.Schedule(r.Context(), largeNote(128<<10), "notes", due)
		r.Must(err)
		r.Must(client.Cancel(r.Context(), cancelled))
		r.Must(client.Cancel(r.Context(), bus.Token(" "+strings.ToUpper(string(cancelled))+"\r\n")))

		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		got.Await(r, 1)
		awaitNoLiveBlob(r)
		r.Drain("notes", c)
		rig.Equal(r, "handled", texts(got.All()), []string{"kept"})
		rig.Equal(r, "cancelling late", client.Cancel(r.Context(), kept), sendonly.ErrTooLate)
		r.Contains(fmt.Sprint(client.Resume(r.Context(), kept)), "Resume one from Defer")
		r.Contains(fmt.Sprint(client.Cancel(r.Context(), "1.x/y.z")), "not a token")
	}},

	rig.Scenario{Name: "a step schedules a message and a handler cancels it", Run: func(r *rig.Rig) {
		source := r.Container("source")
		saga.Register(source, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error {
			token, err := s.Schedule(largeNote(128<<10), "notes", time.Now())
			return errors.Join(err, s.Send(TokenOrder{Cancel: token}, "source"))
		}})
		handlers.RegisterFunc(source, obey)
		r.Start(source)
		r.Send(Note{}, "source")
		r.Eventually("the cancellation", func() bool { return source.Stats().Handled == 2 })
		c := r.Container("notes")
		got := rig.Collect[Note](c)
		r.Start(c)
		awaitNoLiveBlob(r)
		rig.Equal(r, "handled", len(got.All()), 0)
	}},

	rig.Scenario{Name: "a deferred message returns to its handler alone when it is resumed, once", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		bystander := rig.Collect[Note](c)
		var tokens rig.List[bus.Token]
		var resumed rig.List[rig.Got[Note]]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if b.Message().Resumed {
				resumed.Add(rig.Got[Note]{Msg: m, Metadata: b.Message()})
				return nil
			}
			token, err := b.Defer()
			tokens.Add(token)
			return err
		})
		r.Start(c)
		r.Send(largeNote(128<<10), "notes", bus.WithID("d-1"), bus.WithHeader("H", "v"))
		token := tokens.Await(r, 1)[0]
		r.Drain("notes", c)
		rig.Equal(r, "back unasked", len(resumed.All()), 0)

		client := r.Client()
		r.Must(client.Resume(r.Context(), token))
		r.Must(client.Resume(r.Context(), token))
		r.Start(c)
		g := resumed.Await(r, 1)[0]
		awaitNoLiveBlob(r)
		r.Drain("notes", c)
		rig.Equal(r, "resumed", []any{g.ID, g.Headers["H"], len(g.Msg.Text), len(resumed.All()), len(bystander.All())}, []any{"d-1", "v", 128 << 10, 1, 1})
		unknown := client.Resume(r.Context(), "1.notes.0194f1c2-7a10-7c55-9d3e-5b8f6e2a1c44")
		rig.Equal(r, "an unknown token", errors.Is(unknown, sendonly.ErrUnknownToken), true)
	}},

	rig.Scenario{Name: "a step defers its message and gets it again though it has handled it", Run: func(r *rig.Rig) {
		c := r.Container("notes")
		saga.Register(c, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error {
			if s.Data.Notes == 3 {
				return nil
			}
			token, err := s.Defer()
			return errors.Join(err, s.Send(TokenOrder{Resume: token}, "notes"))
		}})
		handlers.RegisterFunc(c, obey)
		r.Start(c)
		r.Send(Note{}, "notes")
		r.Eventually("three runs", func() bool { return tallyOf(r, "notes").Notes == 3 })
	}},

	rig.Scenario{Name: "an expired message is dropped or poisoned as set, by its own time to live or the service's", Run: func(r *rig.Rig) {
		for _, service := range []string{"drops", "poisons"} {
			r.Send(largeNote(128<<10), service, bus.WithTTL(time.Nanosecond), bus.WithID("own"))
			r.Send(Note{"default"}, service, bus.WithID("default"))
			r.Send(Note{"fresh"}, service, bus.WithTTL(time.Hour))
		}
		short := handlers.WithDefaultTTL(time.Nanosecond)
		drops, poisons := r.Container("drops", short), r.Container("poisons", short, handlers.WithPoisonOnExpiry())
		a, b := rig.Collect[Note](drops), rig.Collect[Note](poisons)
		time.Sleep(time.Nanosecond) // virtual time passes only so
		r.Start(drops, poisons)

		r.Eventually("the drops", func() bool { return drops.Stats().Expired == 2 })
		rig.Equal(r, "handled", [][]string{texts(a.Await(r, 1)), texts(b.Await(r, 1))}, [][]string{{"fresh"}, {"fresh"}})
		for _, e := range r.Poison("poisons", 2) {
			r.Contains(e.Failure.Error, "expired")
			r.Retry(e)
		}
		b.Await(r, 3)
		awaitNoLiveBlob(r)
		rig.Equal(r, "poison where they are dropped", r.Depth("drops-poison"), 0)
	}},

	rig.Scenario{Name: "a step that committed still sends after its message has expired", Run: func(r *rig.Rig) {
		step := tallySaga{func(s *saga.Instance[tally], _ Note) error { return s.Send(Answer{}, "other") }}
		cannotSend := r.Container("notes", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" {
				return storage.Refuse(rig.ErrInjected)
			}
			return do()
		})))
		saga.Register(cannotSend, "tally", step)
		defer r.Stop(cannotSend)
		r.Contains(fmt.Sprint(cannotSend.Handle(r.Context(), foreignEvent("1", ""))), rig.ErrInjected.Error())

		c := r.Container("notes")
		saga.Register(c, "tally", step)
		defer r.Stop(c)
		r.Must(c.Handle(r.Context(), foreignEvent("1", `,"expirytime":"1999-01-01T00:00:00Z"`)))
		r.Take("other", 1)
		rig.Equal(r, "steps", tallyOf(r, "notes").Notes, 1)
	}},

	rig.Scenario{Name: "duplicate detection skips copies within the window and no failure", Run: func(r *rig.Rig) {
		c := r.Container("notes", handlers.WithDuplicateDetection(time.Hour))
		var done rig.List[string]
		var hasFailed atomic.Bool
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			if !hasFailed.Swap(true) {
				return errBroken
			}
			done.Add(b.Message().Source)
			return nil
		})
		sendNotes(r, "notes", 5, bus.WithID("same"))
		r.Must(r.Client(sendonly.WithSource("elsewhere")).Send(r.Context(), Note{}, "notes", bus.WithID("same")))
		r.Start(c)
		r.Eventually("all six", func() bool { return c.Stats().Handled == 6 })
		rig.Equal(r, "handled from", sorted(done.All()), []string{"elsewhere", "sendonly"})
	}},

	rig.Scenario{Name: "a copy after the window is handled again, and the window leaves no rows", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(time.Second))
		c := r.Container("notes", handlers.WithDuplicateDetection(200*time.Millisecond))
		got := rig.Collect[Note](c)
		r.Start(c)
		for n := 1; n <= 2; n++ {
			r.Send(Note{}, "notes", bus.WithID("same"))
			got.Await(r, n)
			r.Eventually("the note of it to go", func() bool { return c.Stats().Handled == int64(n) && len(r.Rows("notes")) == 0 })
		}
	}},

	rig.Scenario{Name: "forwarding by a queue, a handler and a step keeps identity, body and reply address", Run: func(r *rig.Rig) {
		auto, relay, stepper := r.Container("auto", handlers.WithForwardTo("Relay")), r.Container("relay"), r.Container("stepper")
		handlers.RegisterFunc(relay, func(_ context.Context, b *bus.Bus, _ Note) error { return b.Forward("stepper") })
		saga.Register(stepper, "tally", tallySaga{func(s *saga.Instance[tally], _ Note) error { return s.Forward("echo") }})
		_, asked := echo(r, "echo")
		r.Start(auto, relay, stepper)

		note := largeNote(128 << 10)
		a, err := sendonly.Request[Answer](r.Context(), r.Client(), note, "auto", bus.WithID("f-1"), bus.WithHeader("H", "v"))
		r.Must(err)
		g := asked.All()[0]
		rig.Equal(r, "arrived", []any{g.ID, g.Source, g.Headers["H"], a.Text == "echo: "+note.Text}, []any{"f-1", "sendonly", "v", true})
		awaitNoLiveBlob(r)
	}},

	rig.Scenario{Name: "a forwarding loop ends in poison", Run: func(r *rig.Rig) {
		back := r.Container("back")
		handlers.RegisterFunc(back, func(_ context.Context, b *bus.Bus, _ Note) error { return b.Forward("forth") })
		r.Start(r.Container("forth", handlers.WithForwardTo("back")), back)
		r.Send(Note{}, "forth")
		r.Contains(r.Poison("back", 1)[0].Failure.Error, "forth → back → forth", "loop")
		r.Send(Note{}, "back")
		r.Contains(r.Poison("forth", 1)[0].Failure.Error, "back → forth → back", "loop")
	}},
)

// TestPatternCosts pins the figures in docs/performance.md. Each driver call is one
// request on Azure Storage.
func TestPatternCosts(t *testing.T) {
	type pattern struct {
		options []handlers.Option
		send    func(context.Context, *sendonly.Client) error
		want    int
	}
	send := func(opts ...bus.Option) func(context.Context, *sendonly.Client) error {
		return func(ctx context.Context, c *sendonly.Client) error { return c.Send(ctx, Note{}, "notes", opts...) }
	}
	patterns := map[string]pattern{
		"plain":      {send: send(), want: 2},
		"expiring":   {send: send(bus.WithTTL(time.Hour)), want: 2},
		"session":    {send: send(bus.InSession("k")), want: 8},
		"duplicates": {send: send(), options: []handlers.Option{handlers.WithDuplicateDetection(time.Hour)}, want: 5},
		"publish":    {send: func(ctx context.Context, c *sendonly.Client) error { return c.Publish(ctx, Note{}, "news") }, want: 3},
		"large":      {send: func(ctx context.Context, c *sendonly.Client) error { return c.Send(ctx, largeNote(1<<20), "notes") }, want: 10},
		"scheduled": {want: 3, send: func(ctx context.Context, c *sendonly.Client) error {
			_, err := c.Schedule(ctx, Note{}, "notes", time.Now())
			return err
		}},
	}
	for name, p := range patterns {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rig.On(t, "memory")
				var calls rig.List[string]
				b := r.Intercepted(func(c rig.Call, do func() error) error {
					if c.Name != "receive" {
						calls.Add(c.Name)
					}
					return do()
				})
				c := r.Container("notes", append(p.options, handlers.WithBackend(b))...)
				c.Subscribe("news")
				got := rig.Collect[Note](c)
				r.Start(c)
				r.Must(sendonly.New(b).Send(r.Context(), Note{}, "notes", bus.After(time.Hour))) // the first send also looks for a reader
				synctest.Wait()
				before := len(calls.All())
				r.Must(p.send(r.Context(), sendonly.New(b)))
				synctest.Wait()
				if made := calls.All()[before:]; len(made) != p.want || len(got.All()) != 1 {
					t.Errorf("%d messages cost %v, want one for %d calls", len(got.All()), made, p.want)
				}
			})
		})
	}
}
