package acceptance

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/internal/intercept"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// jointScenario adds a scenario that is only for back ends whose commits are joint.
func jointScenario(name string, run func(r *rig.Rig)) bool {
	return scenarios(rig.Scenario{Name: name, Run: func(r *rig.Rig) {
		if r.Storage().IsJoint() {
			run(r)
		} else {
			r.Skip("queues and store are not one database")
		}
	}})
}

func jointContainer(r *rig.Rig, around intercept.Interceptor, opts ...handlers.Option) *handlers.HandlersContainer {
	b := *seam.Open(r.Open())
	b.Transport = intercept.Joiner(b.Transport, around)
	return r.Container("orders", append(opts, handlers.WithBackend(seam.Wrap[backend.Backend](&b)))...)
}

var _ = jointScenario("a step's commit acknowledges its message, unless something must follow it", func(r *rig.Rig) {
	start := func(r *rig.Rig) { r.Send(sagaStart{"k", "start"}, "orders") }
	for name, c := range map[string]struct {
		act     sagaAct
		send    func(*rig.Rig)
		isAlone bool
		// acks names the call that acknowledges.
		acks string
	}{
		"a send":          {sagaEcho, start, true, "commit"},
		"no send":         {sagaQuiet, start, true, "commit"},
		"a later handler": {sagaEcho, start, false, "ack"},
		"an event":        {func(_ context.Context, s *sagaInstance, _ string) error { return s.Publish(sagaOut{}, "news") }, start, true, "ack"},
		"an alias":        {func(_ context.Context, s *sagaInstance, _ string) error { return s.AddAlias("a") }, start, true, "ack"},
		"a body in a blob": {sagaQuiet, func(r *rig.Rig) {
			r.Send(sagaStart{"large", strings.Repeat("x", 100<<10)}, "orders")
		}, true, "ack"},
		"a session": {sagaQuiet, func(r *rig.Rig) { r.Send(sagaStart{"k", "start"}, "orders", bus.InSession("s")) }, true, "ack"},
		"a receipt": {sagaQuiet, func(r *rig.Rig) {
			r.Enqueue("orders", []byte(`{"specversion":"1.0","id":"1","source":"out","type":"acceptance.sagaStart",
				"replyto":"out","sbreceipt":"always","data":{"Key":"k"}}`))
		}, true, "ack"},
	} {
		var acks rig.List[string]
		service := sagaOn(jointContainer(r, func(call rig.Call, do func() error) error {
			err := do()
			if call.Acks > 0 {
				acks.Add(call.Name)
			}
			return err
		}), c.act)
		if !c.isAlone {
			handlers.RegisterFunc(service, func(context.Context, *bus.Bus, sagaStart) error { return nil })
		}
		c.send(r)
		r.Start(service)
		sagaHandled(r, service, 1)
		r.Drain("orders", service)
		rig.Equal(r, "the acknowledgement with "+name, slices.Compact(acks.All()), []string{c.acks})
	}
})

var _ = jointScenario("a renewal that meets its message's own commit is no lost lease", func(r *rig.Rig) {
	var isCommitted atomic.Bool
	var refused rig.List[error]
	service := sagaOn(jointContainer(r, func(call rig.Call, do func() error) error {
		err := do()
		if call.Name == "renew" && isCommitted.Load() && err != nil {
			refused.Add(err)
		}
		if call.Name == "commit" {
			isCommitted.Store(true)
			refused.Await(r, 1)
		}
		return err
	}, handlers.WithLease(2*time.Second)), sagaEcho)
	r.Send(sagaStart{"k", "start"}, "orders")
	r.Start(service)
	sagaHandled(r, service, 1)
	r.Drain("orders", service)
	sagaSentAre(r, "start")
	rig.Equal(r, "a warning of the lease", strings.Contains(r.Log.String(), "lease"), false)
})

var _ = jointScenario("a commit with an acknowledgement and a lost response takes effect once", func(r *rig.Rig) {
	var commits atomic.Int32
	service := sagaOn(jointContainer(r, func(call rig.Call, do func() error) error {
		if err := do(); call.Name != "commit" || commits.Add(1) > 1 {
			return err
		}
		return rig.ErrInjected
	}), sagaEcho)
	r.Send(sagaStart{"k", "start"}, "orders")
	r.Start(service)
	sagaHandled(r, service, 1)
	r.Drain("orders", service)
	sagaSentAre(r, "start")
	sagaLogIs(r, "k", "start")
})
