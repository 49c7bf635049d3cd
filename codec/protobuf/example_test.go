package protobuf_test

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/contracts"
)

func Example() {
	ctx := context.Background()
	b, remove := demo.Backend()
	defer remove()
	client := sendonly.New(b)
	defer func() { demo.Check(client.Close()) }()

	payments := handlers.NewContainer("payments", handlers.WithBackend(b))
	handlers.RegisterFunc(payments, func(_ context.Context, b *bus.Bus, m *contracts.Charge) error {
		fmt.Println(b.Message().Type, m.GetCardToken())
		return b.Reply(&contracts.Charged{OrderId: m.GetOrderId()})
	})
	defer demo.Start(payments)()

	charge := &contracts.Charge{OrderId: "42", Method: &contracts.Charge_CardToken{CardToken: "tok_1"}}
	charged, err := sendonly.Request[*contracts.Charged](ctx, client, charge, "payments")

	fmt.Println(charged.GetOrderId(), err)
	// Output:
	// shop.v1.Charge tok_1
	// 42 <nil>
}
