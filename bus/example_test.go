package bus_test

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	Deposit  struct{ Amount int }
	Approval struct{ Token bus.Token }
)

func ExampleInSession() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	amounts := make(chan int)
	c := handlers.NewContainer("accounts", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Deposit) error {
		amounts <- m.Amount
		return nil
	})
	defer demo.Start(c)()

	for _, amount := range []int{10, 20, 30} {
		demo.Check(sendonly.New(b).Send(context.Background(), Deposit{Amount: amount}, "accounts", bus.InSession("account-7")))
	}
	fmt.Println(<-amounts, <-amounts, <-amounts)
	// Output: 10 20 30
}

func ExampleBus_Defer() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	booked := make(chan int)
	accounts := handlers.NewContainer("accounts", handlers.WithBackend(b))
	handlers.RegisterFunc(accounts, func(_ context.Context, b *bus.Bus, m Deposit) error {
		if b.Message().Resumed {
			booked <- m.Amount
			return nil
		}
		token, err := b.Defer()
		if err != nil {
			return err
		}
		return b.Send(Approval{Token: token}, "audit")
	})
	audit := handlers.NewContainer("audit", handlers.WithBackend(b))
	handlers.RegisterFunc(audit, func(_ context.Context, b *bus.Bus, m Approval) error {
		fmt.Println("approved")
		return b.Resume(m.Token)
	})
	defer demo.Start(accounts, audit)()

	demo.Check(sendonly.New(b).Send(context.Background(), Deposit{Amount: 9000}, "accounts"))
	fmt.Println("booked", <-booked)
	// Output:
	// approved
	// booked 9000
}
