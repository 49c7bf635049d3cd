package handlers_test

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	ShipOrder    struct{ OrderID string }
	OrderShipped struct{ OrderID string }
)

type Warehouse struct{ Name string }

func NewWarehouse() *Warehouse { return &Warehouse{Name: "Leeds"} }

type ShipOrderHandler struct{ warehouse *Warehouse }

func NewShipOrderHandler(w *Warehouse) *ShipOrderHandler { return &ShipOrderHandler{warehouse: w} }

func (h *ShipOrderHandler) Handle(_ context.Context, b *bus.Bus, m ShipOrder) error {
	fmt.Println("shipping", m.OrderID, "from", h.warehouse.Name)
	return b.Reply(OrderShipped(m))
}

func Example() {
	b, closeBackend := demo.Backend()
	defer closeBackend()

	c := handlers.NewContainer("shipping", handlers.WithBackend(b))
	c.Provide(NewWarehouse, NewShipOrderHandler)
	handlers.Inject[*ShipOrderHandler](c)
	defer demo.Start(c)()

	client := sendonly.New(b)
	defer client.Close()
	shipped := demo.Must(sendonly.Request[OrderShipped](context.Background(), client, ShipOrder{OrderID: "42"}, "shipping"))
	fmt.Println("shipped", shipped.OrderID)
	// Output:
	// shipping 42 from Leeds
	// shipped 42
}

func ExampleWithMiddleware() {
	b, closeBackend := demo.Backend()
	defer closeBackend()

	type transactionKey struct{}
	inTransaction := func(ctx context.Context, b *bus.Bus, _ any, next func(context.Context) error) error {
		fmt.Println("begin for", b.Message().Type)
		if err := next(context.WithValue(ctx, transactionKey{}, "tx-1")); err != nil {
			fmt.Println("roll back")
			return err
		}
		fmt.Println("commit")
		return nil
	}
	c := handlers.NewContainer("shipping", handlers.WithBackend(b), handlers.WithMiddleware(inTransaction))
	handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, m ShipOrder) error {
		fmt.Println("shipping", m.OrderID, "in", ctx.Value(transactionKey{}))
		return nil
	})
	defer demo.Start(c)()

	demo.Check(c.Invoke(context.Background(), ShipOrder{OrderID: "42"}))
	// Output:
	// begin for handlers_test.ShipOrder
	// shipping 42 in tx-1
	// commit
}

func ExampleNewContainer_poison() {
	b, closeBackend := demo.Backend()
	defer closeBackend()

	shipping := handlers.NewContainer("shipping", handlers.WithBackend(b))
	handlers.RegisterFunc(shipping, func(context.Context, *bus.Bus, ShipOrder) error {
		return bus.Permanent(errors.New("no such address"))
	})
	failures := make(chan *bus.Failure)
	poison := handlers.NewContainer("shipping-poison", handlers.WithBackend(b))
	handlers.RegisterFunc(poison, func(_ context.Context, b *bus.Bus, _ bus.Raw) error {
		failures <- b.Message().Failure
		return nil
	})
	defer demo.Start(shipping, poison)()

	demo.Check(sendonly.New(b).Send(context.Background(), ShipOrder{OrderID: "42"}, "shipping"))
	f := <-failures
	fmt.Println(f.Error, "after", f.Attempts)
	// Output: no such address after 1
}

func ExampleHandlersContainer_Subscribe() {
	b, closeBackend := demo.Backend()
	defer closeBackend()

	seen := make(chan string)
	c := handlers.NewContainer("customs", handlers.WithBackend(b))
	c.Subscribe("shipments", handlers.Where("country <> 'GB' AND value > 135").Then("SET duty = value / 5"))
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m OrderShipped) error {
		seen <- m.OrderID + " owes " + b.Message().Headers["duty"]
		return nil
	})
	defer demo.Start(c)()

	for id, country := range map[string]string{"41": "GB", "42": "NO"} {
		demo.Check(sendonly.New(b).Publish(context.Background(), OrderShipped{OrderID: id}, "shipments",
			bus.WithHeader("country", country), bus.WithHeader("value", "200")))
	}
	fmt.Println(<-seen)
	// Output: 42 owes 40
}
