// Package oncall is a small shop with an outage, for testing operators' tools.
package oncall

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The shop's messages. A card fails with its text if that starts with "declined" (for
// good), "busy" (for an hour) or "invalid" (before the saga starts). With the card
// "jinxed" the saga's step for the reply fails, and with "abroad" a service behind payments.
type (
	PlaceOrder   struct{ OrderID, Card string }
	Charge       struct{ OrderID, Card string }
	Charged      struct{}
	ShipOrder    struct{ OrderID string }
	OrderShipped struct{}
	PaymentLate  struct{}
	ClearCustoms struct{}
	// CancelOrder aborts an order. Amend has it charge another card.
	CancelOrder struct{ OrderID string }
	Amend       struct{ OrderID, Card string }
)

func (PlaceOrder) MessageName() string   { return "orders.PlaceOrder" }
func (PaymentLate) MessageName() string  { return "orders.PaymentLate" }
func (CancelOrder) MessageName() string  { return "orders.CancelOrder" }
func (Amend) MessageName() string        { return "orders.Amend" }
func (Charge) MessageName() string       { return "payments.Charge" }
func (Charged) MessageName() string      { return "payments.Charged" }
func (ShipOrder) MessageName() string    { return "shipping.ShipOrder" }
func (OrderShipped) MessageName() string { return "shipping.OrderShipped" }

type order struct{ Stage, Card string }

type orderSaga struct{}

func (orderSaga) Define(d *saga.Definition[order]) {
	saga.StartedBy(d, func(m PlaceOrder) string { return m.OrderID }, func(_ context.Context, s *saga.Instance[order], m PlaceOrder) error {
		if strings.HasPrefix(m.Card, "invalid") {
			return bus.Permanent(errors.New("the card is not valid"))
		}
		s.Data = order{Stage: "paying", Card: m.Card}
		return errors.Join(s.SetTimeout(PaymentLate{}, time.Hour), s.Send(Charge(m), "payments"))
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[order], _ Charged) error {
		if s.Data.Card == "jinxed" {
			return bus.Permanent(errors.New("the step is jinxed"))
		}
		s.Data.Stage = "shipping"
		s.CancelTimeout(PaymentLate{})
		return s.Send(ShipOrder{OrderID: s.Key()}, "shipping")
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[order], _ OrderShipped) error {
		s.Data.Stage = "shipped"
		s.Complete()
		return nil
	})
	saga.On(d, func(m CancelOrder) string { return m.OrderID }, func(_ context.Context, s *saga.Instance[order], _ CancelOrder) error {
		s.Abort("the customer changed her mind and cancelled the order")
		return nil
	})
	saga.On(d, func(m Amend) string { return m.OrderID }, func(_ context.Context, s *saga.Instance[order], m Amend) error {
		return s.Send(Charge(m), "payments")
	})
	saga.OnTimeout(d, func(context.Context, *saga.Instance[order], PaymentLate) error { return nil })
}

// Shop is the running services orders, payments and shipping.
type Shop struct {
	*rig.Rig
	IsGatewayDown atomic.Bool
	// Charges holds the charges that succeeded.
	Charges rig.List[Charge]

	containers []*handlers.HandlersContainer
}

// Start starts the shop with history.
func Start(r *rig.Rig) *Shop { return StartWith(r, handlers.WithHistory()) }

// StartWith starts the shop with these options alone.
func StartWith(r *rig.Rig, opts ...handlers.Option) *Shop {
	s := &Shop{Rig: r}
	orders, shipping := r.Container("orders", opts...), r.Container("shipping", opts...)
	payments := r.Container("payments", append(opts, handlers.WithMaxAttempts(2))...)
	handlers.RegisterFunc(shipping, func(context.Context, *bus.Bus, ClearCustoms) error {
		return bus.Permanent(errors.New("customs is closed"))
	})
	saga.Register(orders, "order", orderSaga{})
	handlers.RegisterFunc(payments, s.charge, handlers.Named("charge"))
	handlers.RegisterFunc(shipping, func(_ context.Context, b *bus.Bus, _ ShipOrder) error { return b.Reply(OrderShipped{}) })
	shipping.Subscribe("sales", handlers.Where("Region = 'eu'"))
	s.containers = []*handlers.HandlersContainer{orders, payments, shipping}
	r.Start(s.containers...)
	return s
}

// Stop stops the services.
func (s *Shop) Stop() {
	for _, c := range s.containers {
		s.Rig.Stop(c)
	}
}

func (s *Shop) charge(_ context.Context, b *bus.Bus, m Charge) error {
	b.Logger().Info("charging the card", "card", m.Card)
	switch {
	case strings.HasPrefix(m.Card, "declined"):
		return bus.Permanent(errors.New(m.Card))
	case strings.HasPrefix(m.Card, "busy"):
		return bus.RetryAfter(time.Hour, errors.New(m.Card))
	case m.Card == "abroad":
		return b.Send(ClearCustoms{}, "shipping")
	case s.IsGatewayDown.Load():
		return fmt.Errorf("charging order %s: the gateway timed out", m.OrderID)
	}
	s.Charges.Add(m)
	return b.Reply(Charged{})
}

// Conversation returns the correlation id of an order.
func Conversation(orderID string) string { return "checkout-" + orderID }

// Place places an order.
func (s *Shop) Place(orderID, card string) {
	s.Helper()
	s.Must(s.Client(sendonly.WithSource("web")).Send(s.Context(), PlaceOrder{orderID, card}, "orders", bus.WithID(Conversation(orderID))))
}

// AwaitRuns waits until the history has n runs of an order. One that goes well
// has five, one that meets the outage three, and one that is declined two.
func (s *Shop) AwaitRuns(orderID string, n int) {
	s.Helper()
	s.Eventually(fmt.Sprintf("%d runs of order %q", n, orderID), func() bool {
		runs, err := history.Conversation(s.Context(), s.Storage(), Conversation(orderID), 0)
		s.Must(err)
		return len(runs) >= n
	})
}

// AwaitPoison waits until payments has n poison messages and no others.
func (s *Shop) AwaitPoison(n int) {
	s.Helper()
	s.Eventually(fmt.Sprintf("%d poison messages", n), func() bool { return s.Depth("payments-poison") == n && s.Depth("payments") == 0 })
}

// Incident ships order 41, and strands orders 42 and 43 in an outage that is
// over when it returns.
func (s *Shop) Incident() {
	s.Helper()
	s.Place("41", "visa")
	s.AwaitRuns("41", 5)
	s.IsGatewayDown.Store(true)
	s.Place("42", "visa")
	s.Place("43", "amex")
	s.AwaitRuns("42", 3)
	s.AwaitRuns("43", 3)
	s.AwaitPoison(2)
	s.IsGatewayDown.Store(false)
}
