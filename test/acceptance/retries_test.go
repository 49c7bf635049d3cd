package acceptance

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type (
	retryBegin struct{}
	retryLate  struct{}
)

type retrySaga struct{ fired *rig.List[string] }

func (r retrySaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(retryBegin) string { return "k" }, func(_ context.Context, s *saga.Instance[int], _ retryBegin) error {
		return s.SetTimeout(retryLate{}, time.Millisecond)
	})
	saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[int], _ retryLate) error {
		r.fired.Add(s.Key())
		return nil
	})
}

// retryAll forwards every poison message of orders back.
func retryAll(r *rig.Rig) *handlers.HandlersContainer {
	c := r.Container("orders-poison")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ bus.Raw) error { return b.Forward("orders") })
	return c
}

var _ = scenarios(
	rig.Scenario{Name: "a timeout that a host poisoned still reaches its saga when it is forwarded back", Run: func(r *rig.Rig) {
		var fired rig.List[string]
		c := r.Container("orders")
		saga.Register(c, "order", retrySaga{&fired})
		r.Must(c.Invoke(r.Context(), retryBegin{}))
		r.Enqueue("orders-poison", r.Take("orders", 1)[0])
		r.Start(c, retryAll(r))
		rig.Equal(r, "timeouts", fired.Await(r, 1), []string{"k"})
	}},
	rig.Scenario{Name: "a poison message whose blob is missing is not forwarded without its body", Run: func(r *rig.Rig) {
		const ref = "sagabus:messages/0193f000-0000-7000-8000-000000000000"
		r.Enqueue("orders-poison", []byte(`{"specversion":"1.0","id":"1","source":"x","type":"a.Pay","dataref":"`+ref+`"}`))
		r.Start(retryAll(r))
		kept := r.Poison("orders-poison", 1)[0]
		r.Contains(kept.Failure.Error, "body could not be read")
		rig.Equal(r, "its reference", kept.DataRef, ref)
		rig.Equal(r, "forwarded messages", r.Depth("orders"), 0)
	}},
	rig.Scenario{Name: "bytes that were unreadable are read anew when their poison message is moved back", Run: func(r *rig.Rig) {
		older := r.Container("orders")
		rig.Collect[retryLate](older)
		r.Start(older)
		r.Enqueue("orders", []byte("plain text"))
		wrapped := r.Poison("orders", 1)[0]
		rig.Equal(r, "its type", wrapped.Type, envelope.TypeUnreadable)
		r.Drain("orders", older)

		newer := r.Container("orders")
		handlers.AcceptPlain[string](newer)
		got := rig.Collect[string](newer)
		r.Start(newer)
		r.Retry(wrapped)
		rig.Equal(r, "the message", got.Await(r, 1)[0].Msg, "plain text")
	}},
	rig.Scenario{Name: "a forwarded event is not dropped by a service that lacks its handler", Run: func(r *rig.Rig) {
		front, back := r.Container("front", handlers.WithForwardTo("orders")), r.Container("orders", handlers.WithUnknownTypeWait(0))
		front.Subscribe("news")
		rig.Collect[retryLate](back)
		r.Start(front, back)
		r.Publish(retryBegin{}, "news")
		r.Contains(r.Poison("orders", 1)[0].Failure.Error, "no handler")
	}},
)
