package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func succeeding(*bus.Bus, string) error { return nil }

func answering(b *bus.Bus, text string) error { return b.Reply(sagaAnswer{text}) }

var _ = sagaModes("a join counts its parts after their replies, and a retried part changes nothing", func(r *rig.Rig, mode ...saga.Option) {
	var isMended atomic.Bool
	var parts rig.List[bus.Metadata]
	workers := plainParts(r, func(b *bus.Bus, text string) error {
		if parts.Add(b.Message()); text == "bad" && !isMended.Load() {
			return bus.Permanent(errSagaStep)
		}
		// The reply comes well after the word that the handler has returned.
		return b.Reply(sagaAnswer{"reply"}, bus.After(300*time.Millisecond))
	})
	r.Start(workers)
	c, told := startParent(r, forking(Note{"1"}, Note{"bad"}, Note{"2"}), mode...)
	parent := sagaLogIs(r, "k", "go", "reply", "reply", "a:2+1")
	poison := r.Poison("parts", 1)[0]
	rig.Equal(r, "the failed parts", told.All()[0].Failed, []saga.FailedPart{{ID: poison.ID, Type: poison.Type, Service: "parts", Error: errSagaStep.Error()}})
	for _, m := range parts.All() {
		rig.Equal(r, "a part's conversation and cause", []string{m.CorrelationID, m.CausationID}, []string{m.ID, parent.CorrelationID})
	}

	isMended.Store(true)
	r.Retry(poison)
	sagaLogIs(r, "k", "go", "reply", "reply", "a:2+1", "reply")
	r.Drain("parts", workers)
	r.Drain("orders", c)
	rig.Equal(r, "the join", sagaLogIs(r, "k", "go", "reply", "reply", "a:2+1", "reply").Joins, []saga.Join{{Name: "a", Parts: 3, Succeeded: 2, Failed: 1}})
})

var _ = scenarios(
	rig.Scenario{Name: "a join counts each part once though every message comes twice", Run: func(r *rig.Rig) {
		twice := handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if sagaIsSend(c) {
				r.Must(do())
			}
			return do()
		}))
		parent, _ := joinParent(forking(append(numbered(5, func(string) Note { return Note{"reply"} }), sagaStart{"c", "end"}, sagaStart{"d", "abort"})...))
		c, parts := sagaOn(r.Container("orders", twice), parent), sagaOn(plainParts(r, answering, twice), childSteps)
		r.Start(c, parts)
		r.Send(sagaStart{"k", "go"}, "orders")
		want := []string{"go", "reply", "reply", "reply", "reply", "reply", "a:6+1"}
		sagaLogIs(r, "k", want...)
		r.Drain("parts", parts)
		r.Drain("orders", c)
		sagaLogIs(r, "k", want...)
	}},

	rig.Scenario{Name: "a join with no parts runs its step, takes parts in later steps, and is opened anew", Run: func(r *rig.Rig) {
		fork := func(join, text string) func(*sagaInstance) error {
			return func(s *sagaInstance) error { return s.Fork(join, Note{text}, "parts") }
		}
		r.Start(plainParts(r, answering))
		startParent(r, when(map[string]func(*sagaInstance) error{
			"go":    func(s *sagaInstance) error { return s.OpenJoin("a") },
			"a:0+0": fork("a", "first"), "first": fork("a", "second"), "a:2+0": fork("a", "third"),
		}))
		sagaLogIs(r, "k", "go", "a:0+0", "first", "second", "a:2+0", "third", "a:1+0")
	}},

	rig.Scenario{Name: "one join ends while another is open, and a timeout gives that one up", Run: func(r *rig.Rig) {
		r.Start(plainParts(r, succeeding), sagaUndoer(r, func(string) error { return nil }))
		startParent(r, when(map[string]func(*sagaInstance) error{
			"go": func(s *sagaInstance) error {
				return errors.Join(s.Fork("a", Note{}, "parts"), s.Fork("b", Note{}, "nobody"), s.Compensate(sagaOut{}, "out"))
			},
			"a:1+0": func(s *sagaInstance) error { return s.SetTimeout(sagaTick{"late"}, time.Millisecond) },
			"late": func(s *sagaInstance) error {
				s.Abort("out of stock")
				return nil
			},
		}))
		sagaAwaitAborted(r)
		rig.Equal(r, "the joins", sagaLogIs(r, "k", "go", "a:1+0", "late").Joins, []saga.Join{{Name: "a", Parts: 1, Succeeded: 1}, {Name: "b", Parts: 1}})
	}},

	rig.Scenario{Name: "a join hears of parts that expire, have no handler, are large, are in a session or are handed on", Run: func(r *rig.Rig) {
		var tokens rig.List[bus.Token]
		parts := plainParts(r, func(b *bus.Bus, text string) error {
			switch {
			case text == "forward":
				return b.Forward("further")
			case text == "defer" && !b.Message().Resumed:
				token, err := b.Defer()
				tokens.Add(token)
				return err
			}
			return b.Reply(sagaAnswer{"reply"})
		}, handlers.WithUnknownTypeWait(0))
		further := r.Container("further")
		handlers.RegisterFunc(further, func(context.Context, *bus.Bus, Note) error { return bus.Permanent(errSagaStep) })
		r.Start(parts, further)
		_, told := startParent(r, when(map[string]func(*sagaInstance) error{"go": func(s *sagaInstance) error {
			defer sagaPassInstant()
			return errors.Join(
				s.Fork("a", Note{"stale"}, "parts", bus.WithTTL(time.Nanosecond)), s.Fork("a", sagaFound{}, "parts"), s.Fork("a", Note{"forward"}, "parts"),
				s.Fork("a", Note{strings.Repeat("x", 300<<10)}, "parts"), s.Fork("a", Note{}, "parts", bus.InSession("s")), s.Fork("a", Note{"defer"}, "parts"))
		}}))
		joinShows(r, "5 of 6, 3 failed")
		r.Eventually("the deferred part to resume", func() bool { return r.Client().Resume(r.Context(), tokens.Await(r, 1)[0]) == nil })
		sagaLogIs(r, "k", "go", "reply", "reply", "reply", "a:3+3")
		failed := told.All()[0].Failed
		r.Contains(failed[0].Error, "expired")
		r.Contains(failed[1].Error, "no handler")
		r.Contains(failed[2].Service+failed[2].Error, "further", errSagaStep.Error())
	}},

	rig.Scenario{Name: "a join waits for a poisoned reply until it is retried", Run: func(r *rig.Rig) {
		var isMended atomic.Bool
		parts := plainParts(r, answering)
		r.Start(parts)
		c, _ := startParent(r, func(ctx context.Context, s *sagaInstance, note string) error {
			if note == "reply" && !isMended.Load() {
				return bus.Permanent(errSagaStep)
			}
			return forking(Note{"reply"})(ctx, s, note)
		})
		poison := r.Poison("orders", 1)[0]
		r.Drain("parts", parts)
		r.Drain("orders", c)
		joinShows(r, "0 of 1")
		isMended.Store(true)
		r.Must(c.Start(r.Context()))
		r.Retry(poison)
		sagaLogIs(r, "k", "go", "reply", "a:1+0")
	}},

	rig.Scenario{Name: "a join's part fails if its reply expires or is deleted, or if it is purged", Run: func(r *rig.Rig) {
		operator := admin.New(r.Backend())
		r.Start(plainParts(r, func(b *bus.Bus, text string) error {
			if text == "stale" {
				defer sagaPassInstant()
				return b.Reply(sagaAnswer{text}, bus.WithTTL(time.Nanosecond))
			}
			return b.Reply(sagaAnswer{text})
		}))
		_, told := startParent(r, when(map[string]func(*sagaInstance) error{
			"go": func(s *sagaInstance) error {
				return errors.Join(s.Fork("a", Note{"stale"}, "parts"), s.Fork("a", Note{"bad"}, "parts"), s.Fork("a", Note{}, "nobody"))
			},
			"bad": func(*sagaInstance) error { return bus.Permanent(errSagaStep) },
		}))
		r.Eventually("the poisoned reply to be deleted", func() bool {
			if r.Depth("orders-poison") == 0 {
				return false
			}
			poison, err := operator.ListPoison(r.Context(), admin.PoisonQuery{Service: "orders"})
			r.Must(err)
			deleted, err := operator.DeletePoison(r.Context(), poison.Messages)
			r.Must(err)
			return deleted > 0
		})
		r.Eventually("the part that nobody takes", func() bool { return r.Depth("nobody") > 0 })
		_, err := operator.Purge(r.Context(), "nobody")
		r.Must(err)
		sagaLogIs(r, "k", "go", "a:0+3")
		failed := told.All()[0].Failed
		r.Contains(failed[0].Error, "its reply", "expired")
		r.Contains(failed[1].Error, "its reply", "deleted")
		r.Contains(failed[2].Error, "purged")
	}},

	rig.Scenario{Name: "a join is not held up by a reply that a plain handler takes, or by replies with one id", Run: func(r *rig.Rig) {
		parent, _ := joinParent(forking(Note{}, Note{}))
		c := sagaService(r, parent)
		taken := rig.Collect[sagaOut](c)
		r.Start(c, plainParts(r, func(b *bus.Bus, _ string) error {
			return errors.Join(b.Reply(sagaOut{}), b.Reply(sagaAnswer{"reply"}, bus.WithID("same")))
		}, handlers.WithDuplicateDetection(time.Hour)))
		r.Send(sagaStart{"k", "go"}, "orders")
		sagaLogIs(r, "k", "go", "reply", "a:2+0")
		rig.Equal(r, "the replies that the handler had by then", len(taken.All()) >= 2, true)
	}},

	rig.Scenario{Name: "a join refuses a second step, a name with no step, and a format that cannot report", Run: func(r *rig.Rig) {
		parent, _ := joinParent(sagaQuiet)
		twice := sagaService(r, sagaDefine[sagaData](func(d *sagaSteps) {
			parent(d)
			saga.OnJoin(d, "a", func(context.Context, *sagaInstance, saga.Joined) error { return nil })
			saga.OnJoin(d, "", func(context.Context, *sagaInstance, saga.Joined) error { return nil })
		}))
		r.Contains(fmt.Sprint(twice.Start(r.Context())), `two steps for the join "a"`, `a join's name is ""`)

		parent, _ = joinParent(func(_ context.Context, s *sagaInstance, _ string) error {
			r.Contains(fmt.Sprint(s.Fork("c", Note{}, "parts")), `no step for the join "c"`, "saga.OnJoin")
			r.Contains(fmt.Sprint(s.OpenJoin("c")), `no step for the join "c"`)
			r.Contains(fmt.Sprint(s.Fork("a", Note{}, "parts", bus.Plain())), "plain format")
			return nil
		})
		sagaInvoke(r, sagaService(r, parent), sagaStart{"k", "go"})
		rig.Equal(r, "the joins and parts", len(sagaLogIs(r, "k", "go").Joins)+r.Depth("parts"), 0)
	}},

	rig.Scenario{Name: "a join's step gets the first failed parts, and a reader pages through all", Run: func(r *rig.Rig) {
		n := 70 // more than one write holds
		if r.Kind == "memory" {
			n = 1010
		}
		parent, told := joinParent(forking(numbered(n, func(key string) Note { return Note{key} })...))
		c := sagaService(r, parent)
		sagaInvoke(r, c, sagaStart{"k", "go"})
		parts := plainParts(r, func(_ *bus.Bus, text string) error { return bus.Permanent(errors.New(text)) })
		r.Start(parts)
		r.Eventually("all reports", func() bool { return parts.Stats().Poisoned >= int64(n) })
		r.Start(c)
		sagaLogIs(r, "k", "go", fmt.Sprint("a:0+", n))
		rig.Equal(r, "the failed parts that the step got", len(told.All()[0].Failed), min(n, 1000))
		var got []any
		for q := (saga.PartQuery{OnlyFailed: true, Limit: 30}); ; {
			page := joinParts(r, q)
			for _, p := range page.Parts {
				got = append(got, p.Error)
			}
			if q.Cursor = page.Next; q.Cursor == "" {
				break
			}
		}
		rig.Equal(r, "the errors", got, numbered(n, strings.Clone))
	}},

	rig.Scenario{Name: "a join's rows go after the retention period, and an open join outlasts it", Run: func(r *rig.Rig) {
		if r.Kind != "memory" {
			r.Skip("it needs virtual time")
		}
		const retention = 20 * time.Second
		var isMended atomic.Bool
		brief := handlers.WithBackend(r.Open(backend.WithRetention(retention)))
		parent, _ := joinParent(when(map[string]func(*sagaInstance) error{"go": func(s *sagaInstance) error {
			return errors.Join(s.Fork("a", Note{"bad"}, "parts"), s.Fork("a", Note{}, "parts", bus.After(6*retention)))
		}}))
		r.Start(sagaOn(r.Container("orders", brief), parent), plainParts(r, func(_ *bus.Bus, text string) error {
			if text == "bad" && !isMended.Load() {
				return bus.Permanent(errSagaStep)
			}
			return nil
		}, brief))
		r.Send(sagaStart{"k", "go"}, "orders")
		poison := r.Poison("parts", 1)[0]
		time.Sleep(4 * retention)
		isMended.Store(true)
		r.Retry(poison)
		time.Sleep(retention)
		joinShows(r, "1 of 2, 1 failed")
		time.Sleep(retention)
		sagaLogIs(r, "k", "go", "a:1+1")
		r.Send(sagaNext{"k", "end"}, "orders")
		time.Sleep(3 * retention)
		rig.Equal(r, "the rows of joins", slices.ContainsFunc(r.Rows("orders"), func(key string) bool { return strings.HasPrefix(key, "m:") }), false)
	}},
)
