package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var _ = scenarios(
	rig.Scenario{Name: "a timeout is set for a duration or a time, and fires no earlier", Run: func(r *rig.Rig) {
		due := time.Now().Add(time.Second)
		var early atomic.Int32
		r.Start(sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			switch note {
			case "after":
				return s.SetTimeout(sagaTick{"tick"}, time.Second)
			case "at":
				return s.SetTimeoutAt(sagaTick{"tick"}, due)
			}
			if time.Now().Before(due) {
				early.Add(1)
			}
			return nil
		})))
		r.Send(sagaStart{"a", "after"}, "orders")
		r.Send(sagaStart{"b", "at"}, "orders")
		sagaLogIs(r, "a", "after", "tick")
		rig.Equal(r, "pending timeouts", sagaLogIs(r, "b", "at", "tick").Timeouts, nil)
		rig.Equal(r, "early timeouts", early.Load(), 0)
	}},

	rig.Scenario{Name: "timeouts are moved, cancelled and named, and fire after downtime", Run: func(r *rig.Rig) {
		far := time.Now().Add(30 * 24 * time.Hour).UTC().Truncate(time.Second)
		set := func(s *sagaInstance, name, note string) error {
			return s.SetTimeout(sagaTick{note}, time.Millisecond, saga.TimeoutName(name))
		}
		act := sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			switch note {
			case "set":
				return errors.Join(set(s, "kept", "kept"), set(s, "moved", "old"), set(s, "postponed", "old"), set(s, "", "cancelled"))
			case "change":
				s.CancelTimeout(&sagaTick{})
				return errors.Join(set(s, "moved", "moved"), s.SetTimeoutAt(sagaTick{}, far, saga.TimeoutName("postponed")))
			}
			return nil
		})
		sagaInvoke(r, sagaService(r, act), sagaStart{"k", "set"}, sagaNext{"k", "change"})
		c := sagaService(r, act)
		r.Start(c)
		sagaHandled(r, c, 5)
		s, err := sagaReader(r).Get(r.Context(), "k")
		r.Must(err)
		rig.Equal(r, "the steps", slices.Sorted(slices.Values(s.Data.Log)), []string{"change", "kept", "moved", "set"})
		rig.Equal(r, "pending timeouts", s.Timeouts, []saga.Timeout{{Type: "acceptance.sagaTick", Name: "postponed", Due: far}})
	}},

	rig.Scenario{Name: "a timeout set twice in one step, or with no step, is an error with the cure", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			return errors.Join(s.SetTimeout(sagaTick{}, time.Hour), s.SetTimeout(sagaTick{}, time.Minute), s.SetTimeout(sagaOut{}, 0))
		}))
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaStart{"k", "start"})), "twice", "saga.TimeoutName", "saga.OnTimeout")
		sagaIsAbsent(r, "k")
	}},

	rig.Scenario{Name: "a timeout reaches only the run that set it, and starts nothing", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note != "set" {
				return nil
			}
			return s.SetTimeout(sagaTick{"tick"}, 0)
		}))
		saga.Register(c, "audit", sagaQuiet)
		plain := rig.Collect[sagaTick](c)
		sagaInvoke(r, c, sagaStart{"running", "set"}, sagaStart{"ended", "set"}, sagaNext{"ended", "end"},
			sagaStart{"rerun", "set"}, sagaNext{"rerun", "end"}, sagaStart{"rerun", "again"})
		r.Start(c)
		sagaHandled(r, c, 3)
		sagaLogIs(r, "running", "set", "tick")
		sagaLogIs(r, "ended", "set", "end")
		sagaLogIs(r, "rerun", "again")
		audit, err := saga.NewReader[sagaData](r.Backend(), "orders", "audit").Get(r.Context(), "running")
		r.Must(err)
		rig.Equal(r, "the other saga's log", audit.Data.Log, []string{"set"})
		rig.Equal(r, "the plain handler's runs, and late messages", []int{len(plain.All()), int(c.Stats().Late)}, []int{0, 0})

		r.Send(sagaTick{"forged"}, "orders")
		plain.Await(r, 1)
		sagaLogIs(r, "running", "set", "tick")
	}},

	rig.Scenario{Name: "a reply to a finished run does not reach the next", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaEcho)
		sagaInvoke(r, c, sagaStart{"k", "end"})
		c = sagaService(r, sagaQuiet)
		sagaInvoke(r, c, sagaStart{"k", "again"})
		r.Start(c, sagaResponder(r))
		sagaHandled(r, c, 1)
		rig.Equal(r, "the late messages", c.Stats().Late, 1)
		rig.Equal(r, "the status", sagaLogIs(r, "k", "again").Status, saga.Running)
	}},

	rig.Scenario{Name: "a message that beats its starter waits and spends no attempt", Run: func(r *rig.Rig) {
		b, waits := r.Watched("requeue")
		r.Start(sagaOn(r.Container("orders", handlers.WithBackend(b), handlers.WithMaxAttempts(1)), sagaQuiet))
		r.Send(sagaNext{"k", "early"}, "orders")
		waits.Await(r, 2)
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaLogIs(r, "k", "start", "early")
	}},

	rig.Scenario{Name: "with no starter a command is poisoned and an event is skipped", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaQuiet, saga.EarlyWait(100*time.Millisecond))
		c.Subscribe("news")
		r.Start(c)
		r.Publish(sagaNext{"k", "event"}, "news")
		r.Send(sagaNext{"k", "command"}, "orders")
		poison := r.Poison("orders", 1)[0]
		r.Contains(string(poison.Data)+poison.Failure.Error, "command", "has not started", `"k"`, "100ms")
		sagaHandled(r, c, 1)
		sagaInvoke(r, c, sagaStart{"k", "start"})
		r.Retry(poison)
		sagaLogIs(r, "k", "start", "command")
	}},

	rig.Scenario{Name: "a late event is logged and counted, and a new starter begins a fresh run", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaQuiet, saga.EarlyWait(100*time.Millisecond))
		c.Subscribe("news")
		sagaInvoke(r, c, sagaStart{"k", "start"}, sagaNext{"k", "end"})
		r.Start(c)
		r.Publish(sagaNext{"k", "late"}, "news", bus.WithID("late"))
		sagaHandled(r, c, 1)
		r.Contains(r.Log.String(), "after its saga had ended")
		sagaLogIs(r, "k", "start", "end")

		sagaInvoke(r, c, sagaStart{"k", "again"})
		r.Publish(sagaNext{"k", "late"}, "news", bus.WithID("late"))
		sagaHandled(r, c, 2)
		rig.Equal(r, "the status", sagaLogIs(r, "k", "again").Status, saga.Running)
		rig.Equal(r, "the late messages", c.Stats().Late, 1)
	}},

	rig.Scenario{Name: "a hook takes over early and late messages, once, and is told which", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaQuiet.and(sagaReportMissing), saga.EarlyWait(100*time.Millisecond))
		sagaInvoke(r, c, sagaStart{"over", "end"})
		r.Start(c)
		r.Send(sagaNext{"never", "payment"}, "orders", bus.WithID("early"))
		r.Send(sagaNext{"over", "payment"}, "orders")
		sagaHandled(r, c, 2)
		sagaSentAre(r, "never not started", "over ended")

		sagaInvoke(r, c, sagaStart{"never", "start"})
		r.Send(sagaNext{"never", "payment"}, "orders", bus.WithID("early"))
		sagaHandled(r, c, 3)
		sagaLogIs(r, "never", "start")
	}},
)

func sagaReportMissing(d *sagaSteps) {
	saga.OnMissing(d, func(_ context.Context, b *bus.Bus, m sagaNext, why saga.Absence) error {
		return b.Send(sagaOut{m.Key + " " + string(why)}, "out")
	})
}
