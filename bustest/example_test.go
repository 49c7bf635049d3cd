package bustest_test

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// t stands for the argument of your test function.
var t = new(testing.T)

func ExampleNewBus() {
	handler := paymentservice.NewChargeHandler(paymentservice.NewProvider())

	b := bustest.NewBus()
	err := handler.Handle(context.Background(), b, payment.Charge{OrderID: "42", Card: payment.DeclinedCard})

	fmt.Println(bustest.Replied[payment.Declined](b)[0].Body.Reason, err)
	// Output: the card was declined <nil>
}

func ExampleNewInstance() {
	overdue := func(_ context.Context, s *saga.Instance[Purchase], _ Overdue) error {
		s.Abort("not paid")
		return s.Send(Refund{ID: s.Key()}, "bank")
	}

	s := bustest.NewInstance("42", Purchase{IsReserved: true})
	err := overdue(context.Background(), s, Overdue{})

	fmt.Println(bustest.OutcomeOf(s).Status, bustest.Sent[Refund](s.Bus)[0].Body.ID, err)
	// Output: aborted 42 <nil>
}

func ExampleRun() {
	bustest.Run(t, func(w *bustest.World) {
		w.Start(orderservice.NewContainer(), paymentservice.NewContainer())
		w.Send(order.Place{OrderID: "42", Cents: 2400, Card: payment.SilentCard}, "order")

		w.Settle()
		fmt.Println(bustest.Saga[orderservice.Order](w, "order", "order", "42").Status)

		w.Advance(30 * 24 * time.Hour)
		fmt.Println(bustest.Saga[orderservice.Order](w, "order", "order", "42").Reason)
	})
	// Output:
	// running
	// not paid in time
}

func ExampleExplore() {
	bustest.Explore(t, func(w *bustest.World) {
		provider := paymentservice.NewProvider()
		w.Start(orderservice.NewContainer(), paymentservice.NewContainerWith(provider))
		w.Send(order.Place{OrderID: "42", Cents: 2400, Card: payment.SlowCard}, "order")
		w.Advance(30 * 24 * time.Hour)

		if kept := provider.Kept("42"); kept != 0 {
			w.Errorf("nothing was shipped, and %d cents were kept", kept)
		}
	}, bustest.WithSchedules(50))
	fmt.Println("failed:", t.Failed())
	// Output: failed: false
}

func ExampleFind() {
	failure := bustest.Find(t, func(w *bustest.World) {
		charged := 0
		c := handlers.NewContainer("payment")
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m payment.Charge) error {
			charged += m.Cents // the bug: a redelivery charges again
			return nil
		})
		w.Start(c)
		w.Send(payment.Charge{OrderID: "42", Cents: 2400}, "payment")
		w.Settle()

		if charged != 2400 {
			w.Errorf("%d cents were charged", charged)
		}
	})
	fmt.Println(failure)
	// Output:
	// 4800 cents were charged
	//
	// 0s  test       sends payment.Charge #1 to payment {"OrderID":"42","Cents":2400,"Card":""}
	// 0s  queue      ! duplicates payment.Charge #1
	// 0s  payment/1  takes payment.Charge #1
	// 0s  payment/1  takes payment.Charge #1
	//
	// To replay this schedule, pass bustest.WithSeed(5).
}
