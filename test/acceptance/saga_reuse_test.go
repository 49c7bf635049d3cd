package acceptance

import (
	"context"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaFinders are the ways in which a sagaFound reaches the run "k", if that was
// started with the note "alias k".
var sagaFinders = map[string]func(d *sagaSteps){
	"key":   func(d *sagaSteps) { saga.On(d, sagaFoundBy, sagaQuiet.found) },
	"alias": func(d *sagaSteps) { saga.OnAlias(d, sagaFoundBy, sagaQuiet.found) },
	"lookup": func(d *sagaSteps) {
		saga.OnLookup(d, func(_ context.Context, _ bus.Metadata, m sagaFound) (string, error) { return m.By, nil }, sagaQuiet.found)
	},
}

// sagaFinderModes adds a scenario once for each of the sagaFinders.
func sagaFinderModes(name string, run func(r *rig.Rig, finder func(*sagaSteps))) bool {
	for _, by := range []string{"key", "alias", "lookup"} {
		scenarios(rig.Scenario{Name: name + ", by " + by, Run: func(r *rig.Rig) { run(r, sagaFinders[by]) }})
	}
	return true
}

func sagaWatchWaits(r *rig.Rig, s saga.Saga[sagaData], opts ...saga.Option) (*handlers.HandlersContainer, *rig.List[rig.Call]) {
	b, waits := r.Watched("requeue")
	return sagaOn(r.Container("orders", handlers.WithBackend(b), handlers.WithMaxAttempts(1)), s, opts...), waits
}

var _ = sagaFinderModes("reused key: a payment that overtakes the next starter waits for it, and a duplicate does not", func(r *rig.Rig, finder func(*sagaSteps)) {
	c, waits := sagaWatchWaits(r, sagaLinked.and(finder))
	sagaInvoke(r, c, sagaStart{"k", "alias k"})
	r.Start(c)
	r.Send(sagaFound{"k", "end"}, "orders", bus.WithID("january"))
	sagaHandled(r, c, 1)

	r.Send(sagaFound{"k", "end"}, "orders", bus.WithID("january"))
	sagaHandled(r, c, 2)
	r.Send(sagaFound{"k", "february"}, "orders")
	waits.Await(r, 2)
	r.Send(sagaStart{"k", "alias k"}, "orders")
	sagaHandled(r, c, 4)
	r.Send(sagaFound{"k", "end"}, "orders", bus.WithID("january"))
	sagaHandled(r, c, 5)
	sagaLogIs(r, "k", "alias k", "february")
	rig.Equal(r, "late messages and duplicates", []int64{c.Stats().Late, c.Stats().Duplicates}, []int64{0, 2})
})

var _ = sagaFinderModes("reused key: a command that finds no run is poisoned, and a retry reaches the next", func(r *rig.Rig, finder func(*sagaSteps)) {
	c := sagaService(r, sagaLinked.and(finder), saga.EarlyWait(100*time.Millisecond))
	sagaInvoke(r, c, sagaStart{"k", "alias k"}, sagaNext{"k", "end"})
	r.Start(c)
	r.Send(sagaFound{"k", "paid"}, "orders")
	poison := r.Poison("orders", 1)[0]
	r.Contains(poison.Failure.Error, "has ended", "100ms", "saga.OnMissing")
	sagaInvoke(r, c, sagaStart{"k", "alias k"})
	r.Retry(poison)
	sagaLogIs(r, "k", "alias k", "paid")
})

var _ = sagaFinderModes("reused key: a message sent before the end does not wait, and its hook runs once", func(r *rig.Rig, finder func(*sagaSteps)) {
	c := sagaService(r, sagaLinked.and(func(d *sagaSteps) {
		finder(d)
		saga.OnMissing(d, func(_ context.Context, b *bus.Bus, _ sagaFound, why saga.Absence) error {
			return b.Send(sagaOut{string(why)}, "out")
		})
	}), saga.EarlyWait(time.Hour))
	sagaInvoke(r, c, sagaStart{"k", "alias k"})
	r.Send(sagaFound{"k", "paid"}, "orders", bus.WithID("paid"))
	time.Sleep(20 * time.Millisecond) // a broker may stamp the message a moment after it has confirmed it
	sagaInvoke(r, c, sagaNext{"k", "end"})
	r.Start(c)
	sagaHandled(r, c, 1)
	sagaSentAre(r, "ended")
	sagaInvoke(r, c, sagaStart{"k", "alias k"})
	r.Send(sagaFound{"k", "paid"}, "orders", bus.WithID("paid"))
	sagaHandled(r, c, 2)
	sagaLogIs(r, "k", "alias k")
})

var _ = sagaFinderModes("reused key: a payment waits with its starter while the last run is undone", func(r *rig.Rig, finder func(*sagaSteps)) {
	const earlyWait = 3 * time.Second
	c := sagaService(r, sagaAct(func(ctx context.Context, s *sagaInstance, note string) error {
		if err := sagaLinked(ctx, s, note); err != nil {
			return err
		}
		return sagaUndoable(ctx, s, note)
	}).and(finder), saga.EarlyWait(earlyWait))
	sagaInvoke(r, c, sagaStart{"k", "alias k"}, sagaNext{"k", "abort"})
	r.Start(c)
	r.Send(sagaFound{"k", "paid"}, "orders")
	r.Send(sagaStart{"k", "alias k"}, "orders")
	if r.Kind == "memory" {
		time.Sleep(10 * earlyWait) // the undo takes longer than an early message waits
	}
	r.Start(sagaUndoer(r, func(string) error { return nil }))
	sagaHandled(r, c, 3)
	sagaLogIs(r, "k", "alias k", "paid")
})

var _ = scenarios(
	rig.Scenario{Name: "reused key: a sender whose clock is behind loses no event", Run: func(r *rig.Rig) {
		c, waits := sagaWatchWaits(r, sagaQuiet)
		sagaInvoke(r, c, sagaStart{"k", "end"})
		r.Start(c)
		time.Sleep(time.Second) // some queues tell the time in whole seconds
		e := &envelope.Envelope{Data: []byte(`{"Key":"k","Note":"paid"}`)}
		e.ID, e.Source, e.Type, e.Topic, e.Time = "1", "bank", "acceptance.sagaNext", "payments", time.Now().Add(-time.Hour)
		raw, err := e.MarshalJSON()
		r.Must(err)
		r.Enqueue("orders", raw)
		waits.Await(r, 2)
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaLogIs(r, "k", "start", "paid")
	}},

	rig.Scenario{Name: "reused key: a retry finds an alias's next run, though it had found the last", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaByAlias(func(ctx context.Context, s *sagaInstance, note string) error {
			if note == "paid" && s.Key() == "first" {
				return bus.Permanent(errSagaStep)
			}
			return sagaLinked(ctx, s, note)
		}))
		sagaInvoke(r, c, sagaStart{"first", "alias x"})
		r.Start(c)
		r.Send(sagaFound{"x", "paid"}, "orders")
		poison := r.Poison("orders", 1)[0]
		sagaInvoke(r, c, sagaNext{"first", "end"}, sagaStart{"second", "alias x"})
		r.Retry(poison)
		sagaHandled(r, c, 1)
		sagaInvoke(r, c, sagaNext{"second", "end"}, sagaStart{"third", "alias x"})
		r.Retry(poison)
		sagaHandled(r, c, 2)
		sagaLogIs(r, "second", "alias x", "paid", "end")
		sagaLogIs(r, "third", "alias x")
	}},

	rig.Scenario{Name: "reused key: a message by an alias costs the same however often the alias was used", Run: func(r *rig.Rig) {
		b, reads := sagaWatchReads(r)
		c := sagaOn(r.Container("orders", handlers.WithBackend(b)), sagaByAlias(sagaLinked))
		var costs []int
		for i := range 10 {
			sagaInvoke(r, c, sagaStart{strconv.Itoa(i), "alias table 7"})
			before := len(reads.gets.All())
			sagaInvoke(r, c, sagaFound{"table 7", "end"})
			costs = append(costs, len(reads.gets.All())-before)
		}
		rig.Equal(r, "the reads of the tenth run", costs[9], costs[1])
	}},
)
