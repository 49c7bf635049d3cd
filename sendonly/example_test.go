package sendonly_test

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	ShipOrder struct{ OrderID string }
	AskPrice  struct{ Kilos int }
	Price     struct{ Euros int }
)

func ExampleSend() {
	// The back end comes from the environment, or is an embedded file.
	if err := sendonly.Send(ShipOrder{OrderID: "42"}, "shipping", bus.WithID("ship-42")); err != nil {
		fmt.Println(err)
	}
}

func ExampleGather() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	for name, perKilo := range map[string]int{"post": 2, "courier": 5} {
		c := handlers.NewContainer(name, handlers.WithBackend(b))
		c.Subscribe("quotes")
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m AskPrice) error {
			return b.Reply(Price{Euros: m.Kilos * perKilo})
		})
		defer demo.Start(c)()
	}

	client := sendonly.New(b)
	defer client.Close()
	var euros []int
	for price, err := range sendonly.Gather[Price](context.Background(), client, AskPrice{Kilos: 3}, "quotes") {
		demo.Check(err)
		if euros = append(euros, price.Euros); len(euros) == 2 {
			break
		}
	}
	fmt.Println("cheapest:", slices.Min(euros))
	// Output: cheapest: 6
}

func ExampleClient_Schedule() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	ctx, client := context.Background(), sendonly.New(b)

	token := demo.Must(client.Schedule(ctx, ShipOrder{OrderID: "42"}, "shipping", time.Now().AddDate(0, 1, 0)))
	fmt.Println("cancelled:", client.Cancel(ctx, token) == nil)
	// Output: cancelled: true
}

func ExampleClient_SendBatch() {
	b, closeBackend := demo.Backend()
	defer closeBackend()

	err := sendonly.New(b).SendBatch(context.Background(), []sendonly.Message{
		{Body: ShipOrder{OrderID: "41"}, Service: "shipping"},
		{Body: ShipOrder{OrderID: "42"}, Service: "ship ping"},
	})
	if outcomes, ok := errors.AsType[sendonly.BatchError](err); ok {
		for i, err := range outcomes {
			fmt.Println(i, "sent:", err == nil)
		}
	}
	// Output:
	// 0 sent: true
	// 1 sent: false
}
