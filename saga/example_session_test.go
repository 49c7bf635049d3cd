package saga_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

type (
	Reserve struct{ OrderID string }
	Release struct{ OrderID string }
)

func reserve(_ context.Context, s *saga.Instance[Order], m PlaceOrder) error {
	inOrder := bus.InSession(s.RunID())
	return errors.Join(
		s.Send(Reserve{m.OrderID}, "stock", inOrder),
		s.Compensate(Release{m.OrderID}, "stock", inOrder),
	)
}

// Work and its undo share a session, so the undo cannot overtake the work.
func ExampleInstance_RunID() {
	ctx, shop := context.Background(), openShop()
	defer shop.close()
	orders, stock := shop.service("orders"), shop.service("stock")
	saga.Register(orders, "order", Steps(func(d *saga.Definition[Order]) {
		saga.StartedBy(d, placedID, reserve)
		saga.On(d, cancelledID, func(_ context.Context, s *saga.Instance[Order], _ CancelOrder) error {
			s.Abort("the customer cancelled")
			return nil
		})
	}))
	handlers.RegisterFunc(stock, func(_ context.Context, _ *bus.Bus, m Reserve) error {
		fmt.Println("reserved for order", m.OrderID)
		return nil
	})
	handlers.RegisterFunc(stock, func(_ context.Context, _ *bus.Bus, m Release) error {
		fmt.Println("released for order", m.OrderID)
		return nil
	})

	// Both messages are waiting when the stock service starts.
	must(orders.Invoke(ctx, PlaceOrder{OrderID: "42"}))
	must(orders.Invoke(ctx, CancelOrder{OrderID: "42"}))
	shop.start()
	shop.await("42", saga.Aborted)
	// Output:
	// reserved for order 42
	// released for order 42
}
