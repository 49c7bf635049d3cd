package acceptance

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaStrandCopy commits a message's step in a process that dies before the send.
// The message then comes as a new copy, so no delivery count hints at the crash.
func sagaStrandCopy(r *rig.Rig, s saga.Saga[sagaData], msg any) (sendCopy func(...bus.Option)) {
	r.Helper()
	r.Send(msg, "orders", bus.WithID("stranded"))
	doomed := sagaDiesAt(r, sagaIsSend)
	if err := sagaOn(doomed.HandlersContainer, s).Handle(r.Context(), r.Take("orders", 1)[0]); err == nil {
		r.Fatal("the process did not die")
	}
	rig.Equal(r, "sends before the crash", r.Depth("out"), 0)
	return func(opts ...bus.Option) {
		r.Send(msg, "orders", append(opts, bus.WithID("stranded"))...)
		sagaPassInstant()
	}
}

// sagaLosesResponse makes the first such call, runs meanwhile, and then fails it.
func sagaLosesResponse(r *rig.Rig, matches func(rig.Call) bool, meanwhile func()) handlers.Option {
	var lost atomic.Bool
	r.Cleanup(func() { rig.Equal(r, "a response was lost", lost.Load(), true) })
	return handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
		err := do()
		if err != nil || !matches(c) || lost.Swap(true) {
			return err
		}
		meanwhile()
		return rig.ErrInjected
	}))
}

var sagaBroken sagaAct = func(context.Context, *sagaInstance, string) error { return bus.Permanent(errSagaStep) }

var _ = scenarios(
	rig.Scenario{Name: "a crash between a saga's commit and its send loses and doubles nothing", Run: func(r *rig.Rig) {
		r.Send(sagaStart{"k", "start"}, "orders")
		doomed := sagaDiesAt(r, sagaIsSend)
		sagaOn(doomed.HandlersContainer, sagaEcho)
		doomed.runUntilDead(r)
		rig.Equal(r, "sends before the crash", r.Depth("out"), 0)
		c := sagaService(r, sagaEcho)
		r.Start(c)
		sagaHandled(r, c, 1)
		sagaSentAre(r, "start")
		sagaLogIs(r, "k", "start")
	}},

	rig.Scenario{Name: "a crash before a saga's commit sends nothing, and its lock expires", Run: func(r *rig.Rig) {
		r.Send(sagaStart{"k", "start"}, "orders")
		doomed := sagaDiesAt(r, sagaIsCommit)
		sagaOn(doomed.HandlersContainer, sagaEcho)
		doomed.runUntilDead(r)
		sagaIsAbsent(r, "k")
		rig.Equal(r, "sends before the commit", r.Depth("out"), 0)
		r.Start(sagaOn(r.Container("orders", handlers.WithMaxAttempts(1)), sagaEcho))
		sagaSentAre(r, "start")
		sagaLogIs(r, "k", "start")
	}},

	rig.Scenario{Name: "a crash before the ack repeats a saga's sends with their ids and due times", Run: func(r *rig.Rig) {
		act := sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			return s.Send(sagaOut{}, "out", bus.After(time.Millisecond))
		})
		r.Send(sagaStart{"k", "start"}, "orders")
		doomed := sagaDiesAt(r, func(c rig.Call) bool { return c.Name == "ack" })
		sagaOn(doomed.HandlersContainer, act)
		doomed.runUntilDead(r)
		r.Start(sagaService(r, act))
		sent := sagaSent(r, 2)
		rig.Equal(r, "the repeated send", sent[1].Attributes, sent[0].Attributes)
		sagaLogIs(r, "k", "start")
	}},

	rig.Scenario{Name: "a committed message that then expires still sends", Run: func(r *rig.Rig) {
		sagaStrandCopy(r, sagaEcho, sagaStart{"k", "start"})(bus.WithTTL(time.Nanosecond))
		c := sagaService(r, sagaEcho)
		r.Start(c)
		sagaSentAre(r, "start")
		sagaHandled(r, c, 1)
	}},

	rig.Scenario{Name: "a committed message that then expires is not poisoned", Run: func(r *rig.Rig) {
		sagaStrandCopy(r, sagaEcho, sagaStart{"k", "start"})(bus.WithTTL(time.Nanosecond))
		c := sagaOn(r.Container("orders", handlers.WithPoisonOnExpiry()), sagaEcho)
		r.Start(c)
		sagaSentAre(r, "start")
		sagaHandled(r, c, 1)
	}},

	rig.Scenario{Name: "a committed message whose step then fails still sends", Run: func(r *rig.Rig) {
		sagaStrandCopy(r, sagaEcho, sagaStart{"k", "start"})()
		c := sagaService(r, sagaBroken)
		r.Start(c)
		sagaSentAre(r, "start")
		sagaHandled(r, c, 1)
	}},

	rig.Scenario{Name: "a committed message that is then late still sends, and skips the hook", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaQuiet.and(sagaReportMissing))
		sagaInvoke(r, c, sagaStart{"k", "start"})
		sagaStrandCopy(r, sagaEcho, sagaNext{"k", "end"})()
		r.Start(c)
		sagaHandled(r, c, 1)
		sagaSentAre(r, "start end")
		rig.Equal(r, "the late messages", c.Stats().Late, 0)
	}},

	rig.Scenario{Name: "a committed message still sends once its key has a new run", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaQuiet)
		sagaInvoke(r, c, sagaStart{"k", "start"})
		sagaStrandCopy(r, sagaEcho, sagaNext{"k", "end"})()
		sagaInvoke(r, c, sagaStart{"k", "again"})
		r.Start(c)
		sagaSentAre(r, "start end")
		sagaLogIs(r, "k", "again")
	}},

	rig.Scenario{Name: "a committed message still sends when its saga's state is damaged", Run: func(r *rig.Rig) {
		sagaStrandCopy(r, sagaEcho, sagaStart{"k", "start"})()
		_, err := ledger.For(r.Storage(), "orders", "k").Write(r.Context(), ledger.Record{Key: "s:order:k", Payload: []byte("junk")}.Overwrite())
		r.Must(err)
		r.Send(sagaNext{"k", "next"}, "orders")
		r.Start(sagaService(r, sagaEcho))
		sagaSentAre(r, "start")
		poison := r.Poison("orders", 1)[0]
		r.Contains(poison.Type+poison.Failure.Error, "sagaNext", "damaged")
	}},

	rig.Scenario{Name: "a committed timeout still sends after a crash", Run: func(r *rig.Rig) {
		sagaInvoke(r, sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			return s.SetTimeout(sagaTick{"end"}, 0)
		})), sagaStart{"k", "start"})
		timeout := r.Take("orders", 1)[0]
		if sagaOn(sagaDiesAt(r, sagaIsSend).HandlersContainer, sagaEcho).Handle(r.Context(), timeout) == nil {
			r.Fatal("the process did not die")
		}
		r.Must(sagaService(r, sagaEcho).Handle(r.Context(), timeout))
		sagaSentAre(r, "start end")
	}},

	rig.Scenario{Name: "an expired message runs no step, and a new one with its id says why it cannot", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaEcho)
		r.Send(sagaStart{"k", "start"}, "orders", bus.WithID("once"), bus.WithTTL(time.Nanosecond))
		sagaPassInstant()
		r.Start(c)
		r.Eventually("the expiry", func() bool { return c.Stats().Expired > 0 })
		r.Send(sagaStart{"k", "start"}, "orders", bus.WithID("once"))
		r.Contains(r.Poison("orders", 1)[0].Failure.Error, "has expired", "new id")
		sagaIsAbsent(r, "k")
	}},

	rig.Scenario{Name: "a lost response to a saga's lock does not lock it out", Run: func(r *rig.Rig) {
		c := r.Container("orders", sagaLosesResponse(r, sagaIsLock, func() {}), handlers.WithLease(time.Hour))
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Minute)
		defer cancel()
		r.Must(sagaOn(c, sagaEcho).Invoke(ctx, sagaStart{"k", "start"}))
		sagaSentAre(r, "start")
	}},

	rig.Scenario{Name: "a lock holder that comes back late is fenced", Run: func(r *rig.Rig) {
		var commits rig.List[bool]
		wake := make(chan struct{})
		late := r.Container("orders", handlers.WithLease(time.Second), handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if sagaIsCommit(c) && commits.Add(true) == 1 {
				<-wake
			}
			return do()
		})))
		other := sagaService(r, sagaEcho)
		sagaInvoke(r, other, sagaStart{"k", "start"})
		var sleeper errgroup.Group
		sleeper.Go(func() error { return sagaOn(late, sagaEcho).Invoke(r.Context(), sagaNext{"k", "late"}) })
		commits.Await(r, 1)
		err := other.Invoke(r.Context(), sagaNext{"k", "other"})
		close(wake)
		r.Must(errors.Join(err, sleeper.Wait()))
		sagaLogIs(r, "k", "start", "other", "late")
		sagaSentAre(r, "start", "start other", "start other late")
	}},

	rig.Scenario{Name: "a step that loses its lock is cancelled and spends no attempt", Run: func(r *rig.Rig) {
		var isCutOff atomic.Bool
		var attempts rig.List[int]
		b := r.Intercepted(func(c rig.Call, do func() error) error {
			if isCutOff.Load() && sagaIsLock(c) {
				return rig.ErrInjected
			}
			return do()
		})
		c := r.Container("orders", handlers.WithBackend(b), handlers.WithLease(time.Second), handlers.WithMaxAttempts(1))
		r.Start(sagaOn(c, sagaAct(func(ctx context.Context, s *sagaInstance, _ string) error {
			if attempts.Add(s.Message().Attempt) == 1 {
				isCutOff.Store(true)
				<-ctx.Done()
				isCutOff.Store(false)
			}
			return ctx.Err()
		})))
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaLogIs(r, "k", "start")
		rig.Equal(r, "the attempts", attempts.All()[:2], []int{1, 1})
	}},

	rig.Scenario{Name: "housekeeping sends what an invoked step committed before a crash", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithTemporaryQueueIdle(500*time.Millisecond)) // and so the rounds
		if sagaOn(sagaDiesAt(r, sagaIsSend).HandlersContainer, sagaEcho).Invoke(r.Context(), sagaStart{"k", "start"}) == nil {
			r.Fatal("the process did not die")
		}
		r.Start(sagaService(r, sagaBroken))
		sagaSentAre(r, "start")
		sagaLogIs(r, "k", "start")
	}},

	rig.Scenario{Name: "a cancelled Invoke takes none of those that wait behind it along", Run: func(r *rig.Rig) {
		var began rig.List[string]
		gate := make(chan struct{})
		c := sagaService(r, sagaAct(func(ctx context.Context, _ *sagaInstance, note string) error {
			if began.Add(note); note == "start" {
				<-gate
			} else if note == "cancelled" {
				ctx.Value(sagaOut{}).(context.CancelFunc)()
			}
			return ctx.Err()
		}))
		var calls errgroup.Group
		calls.Go(func() error { return c.Invoke(r.Context(), sagaStart{"k", "start"}) })
		began.Await(r, 1)
		// One gives up while it waits, which is also time for the one before to line up.
		giveUp := func() {
			ctx, cancel := context.WithTimeout(r.Context(), 100*time.Millisecond)
			defer cancel()
			rig.Equal(r, "the deadline", errors.Is(c.Invoke(ctx, sagaNext{"k", "impatient"}), context.DeadlineExceeded), true)
		}
		calls.Go(func() error {
			ctx, cancel := context.WithCancel(r.Context())
			defer cancel()
			err := c.Invoke(context.WithValue(ctx, sagaOut{}, cancel), sagaNext{"k", "cancelled"})
			rig.Equal(r, "the cancellation", errors.Is(err, context.Canceled), true)
			return nil
		})
		giveUp()
		calls.Go(func() error { return c.Invoke(r.Context(), sagaNext{"k", "innocent"}) })
		giveUp()
		close(gate)
		r.Must(calls.Wait())
		sagaLogIs(r, "k", "start", "innocent")
	}},
)

var _ = sagaModes("a lost response to a saga's commit applies the step once, though the state has moved on", func(r *rig.Rig, mode ...saga.Option) {
	other := sagaService(r, sagaEcho, mode...)
	large := strings.Repeat("x", 100<<10) // so that the mark has an upload, which must stay
	c := sagaOn(r.Container("orders", sagaLosesResponse(r, sagaIsCommit, func() {
		rig.Equal(r, "the step in between", other.Invoke(r.Context(), sagaNext{"k", "other"}), nil)
	})), sagaAct(func(_ context.Context, s *sagaInstance, _ string) error { return s.Send(sagaOut{large}, "large") }), mode...)
	sink := r.Container("large")
	got := rig.Collect[sagaOut](sink)
	r.Start(c, sink)
	r.Send(sagaStart{"k", "start"}, "orders")
	sagaHandled(r, c, 1)
	sagaLogIs(r, "k", "start", "other")
	rig.Equal(r, "the send", got.Await(r, 1)[0].Msg.Note, large)
	rig.Equal(r, "the duplicates", c.Stats().Duplicates, 0)
})
