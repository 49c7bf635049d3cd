package acceptance

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/send/recurring"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// hourlyStarts is a saga that starts once an hour, and takes its other steps at once.
func hourlyStarts(act sagaAct) sagaDefine[sagaData] {
	return func(d *sagaSteps) {
		saga.StartedBy(d, func(m sagaStart) string { return m.Key },
			func(ctx context.Context, s *sagaInstance, m sagaStart) error { return act.step(ctx, s, m.Note) },
			saga.Limited(handlers.Limit{Name: "Hourly", Rate: 1, Per: time.Hour}))
		saga.On(d, func(m sagaNext) string { return m.Key },
			func(ctx context.Context, s *sagaInstance, m sagaNext) error { return act.step(ctx, s, m.Note) })
	}
}

func purgeAfterCommit(opts ...bus.Option) func(*rig.Rig) {
	return func(r *rig.Rig) {
		r.Send(sagaStart{"k", "start"}, "orders", opts...)
		mortal := sagaDiesAt(r, sagaIsSend)
		sagaOn(mortal.HandlersContainer, sagaEcho)
		mortal.runUntilDead(r)
		time.Sleep(time.Minute)
		r.Send(sagaStart{"other", "purged"}, "orders", opts...)
		purge(r, "orders", 2)
		purge(r, "orders", 0)
		c := sagaService(r, sagaEcho)
		r.Start(c)
		sagaSentAre(r, "start")
		r.Drain("orders", c)
		sagaLogIs(r, "k", "start")
		sagaIsAbsent(r, "other")
	}
}

var _ = scenarios(
	onVirtualTime("unfinished: a purge keeps the sends of a committed step", purgeAfterCommit()),
	onVirtualTime("unfinished: a purge keeps the sends of a committed step in a session", purgeAfterCommit(bus.InSession("s"))),

	onVirtualTime("unfinished: a purged message whose step had not committed never runs", func(r *rig.Rig) {
		r.Send(sagaStart{"k", "start"}, "orders")
		mortal := sagaDiesAt(r, sagaIsCommit)
		sagaOn(mortal.HandlersContainer, sagaEcho)
		mortal.runUntilDead(r)
		time.Sleep(time.Minute)
		purge(r, "orders", 1)
		c := sagaService(r, sagaEcho)
		r.Start(c)
		r.Drain("orders", c)
		sagaIsAbsent(r, "k")
		rig.Equal(r, "sent and poisoned", []int{r.Depth("out"), r.Depth("orders-poison")}, []int{0, 0})
	}),

	onVirtualTime("unfinished: a message waits for its starter behind a limit, and one without a starter gives up", func(r *rig.Rig) {
		r.Start(sagaService(r, hourlyStarts(sagaQuiet)))
		for _, key := range []string{"a", "b", "k"} {
			r.Send(sagaStart{key, "start"}, "orders")
			time.Sleep(time.Second)
		}
		r.Send(sagaNext{"k", "next"}, "orders")
		r.Send(sagaNext{"never", "next"}, "orders")
		time.Sleep(130 * time.Minute)
		sagaLogIs(r, "k", "start", "next")
		rig.Equal(r, "poisoned", r.Depth("orders-poison"), 1)
	}),

	onVirtualTime("unfinished: a copy that waits behind a limit does not outlive its mark", func(r *rig.Rig) {
		r.Options = []backend.Option{backend.WithRetention(20 * time.Minute)}
		r.Start(sagaService(r, hourlyStarts(sagaEcho)))
		r.Send(sagaStart{"k", "end"}, "orders", bus.WithID("once"))
		sagaLogIs(r, "k", "end")
		r.Send(sagaStart{"k", "end"}, "orders", bus.WithID("once"))
		time.Sleep(70 * time.Minute)
		sent := sagaSent(r, 2)
		rig.Equal(r, "the id of the copy's send, which another run would change", sent[1].ID, sent[0].ID)
		time.Sleep(time.Hour)
		rig.Equal(r, "whether marks stay afterwards", slices.ContainsFunc(r.Rows("orders"), func(key string) bool { return strings.HasPrefix(key, "s:") }), false)
	}),

	onVirtualTime("unfinished: erasing a child sends the reply that its parent's join waits for", func(r *rig.Rig) {
		startParent(r, forking(sagaStart{"c", "wait"}))
		children := childService(r)
		r.Start(children)
		childIs(r, "c", saga.Running)
		r.Drain("parts", children)
		r.Stop(children)
		mute := r.Intercepted(func(c rig.Call, do func() error) error {
			if sagaIsSend(c) {
				return transport.ErrLeaseLost
			}
			return do()
		})
		children = sagaOn(r.Container("parts", handlers.WithBackend(mute)), childSteps)
		rig.Equal(r, "whether the reply left", children.Invoke(r.Context(), sagaNext{"c", "answer"}) == nil, false)
		r.Stop(children)
		r.Must(operator(r).EraseSaga(r.Context(), "parts", "order", "c"))
		sagaLogIs(r, "k", "go", "answer", "a:0+1")
	}),

	onVirtualTime("unfinished: a late copy of a failed part does not hold up its parent's undos", func(r *rig.Rig) {
		r.Start(sagaUndoer(r, func(string) error { return nil }))
		startParent(r, forking(sagaStart{"c", "poison"}))
		wire := r.Take("parts", 1)[0]
		r.Enqueue("parts", wire)
		children := childService(r)
		r.Start(children)
		sagaLogIs(r, "k", "go", "a:0+1")
		r.Drain("parts", children)
		r.Stop(children)
		// This delivery is never heard of again.
		r.Enqueue("parts", wire)
		mortal := &sagaMortal{}
		mortal.HandlersContainer = sagaOn(r.Container("parts", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if mortal.isDead.Load() || sagaIsSend(c) {
				mortal.isDead.Store(true)
				return transport.ErrLeaseLost
			}
			return do()
		}))), childSteps)
		mortal.runUntilDead(r)
		r.Send(sagaNext{"k", "abort"}, "orders")
		sagaHasStatus(r, "k", saga.Aborted)
	}),

	rig.Scenario{Name: "unfinished: a fork with both an id and a session is refused", Run: func(r *rig.Rig) {
		startParent(r, func(_ context.Context, s *sagaInstance, _ string) error {
			return s.Fork("a", Note{}, "parts", bus.WithID("once"), bus.InSession("s"))
		})
		r.Contains(r.Poison("orders", 1)[0].Failure.Error, "both bus.WithID and a session")
	}},

	onVirtualTime("unfinished: a service's last schedule leaves no rows", func(r *rig.Rig) {
		r.Options = []backend.Option{backend.WithRetention(time.Hour)}
		k := &clockwork{Rig: r}
		r.Stop(k.start("@hourly"))
		without := k.start("")
		time.Sleep(2 * time.Hour)
		r.Stop(without)
		k.start("")
		services, err := recurring.Services(r.Context(), r.Storage())
		r.Must(err)
		rig.Equal(r, "services with schedules", len(services), 0)
	}),
)
