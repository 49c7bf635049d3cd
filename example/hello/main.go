// Hello is the smallest whole service: it takes one message from its queue.
package main

import (
	"context"
	"fmt"
	"log"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type ShipOrder struct{ OrderID string }

func main() {
	ctx, stop := context.WithCancel(context.Background())
	defer stop()

	shipping := handlers.NewContainer("shipping") // a service and its queue
	handlers.RegisterFunc(shipping, func(_ context.Context, _ *bus.Bus, m ShipOrder) error {
		fmt.Println("shipping order", m.OrderID)
		stop() // a real service would keep running
		return nil
	})

	if err := sendonly.Send(ShipOrder{OrderID: "42"}, "shipping"); err != nil {
		log.Fatal(err)
	}
	if err := shipping.Run(ctx); err != nil {
		log.Fatal(err)
	}
}
