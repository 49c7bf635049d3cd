package guide

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type ShipOrder struct{ OrderID string }

type OrderShipped struct{ OrderID string }

func shipOrder(_ context.Context, b *bus.Bus, m ShipOrder) error {
	b.Logger().Info("shipping", "order", m.OrderID)
	return b.Send(OrderShipped(m), "billing")
}

func Example_handler() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	ctx, shipped := context.Background(), make(chan string)

	shipping := handlers.NewContainer("shipping", handlers.WithBackend(be))
	handlers.RegisterFunc(shipping, shipOrder)

	billing := handlers.NewContainer("billing", handlers.WithBackend(be))
	handlers.RegisterFunc(billing, func(_ context.Context, _ *bus.Bus, m OrderShipped) error {
		shipped <- m.OrderID
		return nil
	})
	defer demo.Start(shipping, billing)()

	client := sendonly.New(be)
	err := client.Send(ctx, ShipOrder{OrderID: "42"}, "shipping", bus.WithID("ship-42"))
	fmt.Println(<-shipped, err)
	// Output: 42 <nil>
}

var errNoSuchAddress, errBusy = errors.New("no such address"), errors.New("the carrier is busy")

type Carrier struct{ answer error }

func (c Carrier) Book(_ context.Context, _ string, _ string) error { return c.answer }

func (c Carrier) Handle(ctx context.Context, b *bus.Bus, m ShipOrder) error {
	err := c.Book(ctx, m.OrderID, b.Message().ID) // the id is the idempotency key
	switch {
	case errors.Is(err, errNoSuchAddress):
		return bus.Permanent(err) // to the poison queue at once
	case errors.Is(err, errBusy):
		return bus.RetryAfter(time.Minute, err)
	}
	return err // any other error is retried after the usual pause
}

func Example_failures() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	shipping := handlers.NewContainer("shipping", handlers.WithBackend(be))
	handlers.Register(shipping, Carrier{answer: errNoSuchAddress})
	defer demo.Start(shipping)()

	fmt.Println(shipping.Invoke(context.Background(), ShipOrder{OrderID: "42"}))
	// Output: no such address
}

func Example_topic() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	mailed := make(chan string)
	sendMail := func(_ context.Context, _ *bus.Bus, m OrderShipped) error {
		mailed <- m.OrderID
		return nil
	}

	shipping := handlers.NewContainer("shipping", handlers.WithBackend(be))
	handlers.RegisterFunc(shipping, func(_ context.Context, b *bus.Bus, m ShipOrder) error {
		return b.Publish(OrderShipped(m), "shipments")
	})

	mailer := handlers.NewContainer("mailer", handlers.WithBackend(be))
	mailer.Subscribe("shipments")
	handlers.RegisterFunc(mailer, sendMail)

	defer demo.Start(shipping, mailer)()
	demo.Check(sendonly.New(be).Send(context.Background(), ShipOrder{OrderID: "42"}, "shipping"))
	fmt.Println("mailed", <-mailed)
	// Output: mailed 42
}

type (
	Deposit  struct{ Cents int }
	Withdraw struct{ Cents int }
)

func Example_session() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	ctx, client, booked := context.Background(), sendonly.New(be), make(chan int)
	accounts := handlers.NewContainer("accounts", handlers.WithBackend(be))
	handlers.RegisterFunc(accounts, func(_ context.Context, _ *bus.Bus, m Deposit) error { booked <- m.Cents; return nil })
	handlers.RegisterFunc(accounts, func(_ context.Context, _ *bus.Bus, m Withdraw) error { booked <- -m.Cents; return nil })
	defer demo.Start(accounts)()

	demo.Check(func() error {
		account := bus.InSession("account-7")
		if err := client.Send(ctx, Deposit{Cents: 500}, "accounts", account); err != nil {
			return err
		}
		return client.Send(ctx, Withdraw{Cents: 200}, "accounts", account)
	}())
	fmt.Println(<-booked, <-booked)
	// Output: 500 -200
}

type AskForReview struct{ OrderID string }

func askLater(_ context.Context, b *bus.Bus, m OrderShipped) error {
	return b.Send(AskForReview(m), "mailer", bus.After(14*24*time.Hour))
}

func Example_scheduling() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	ctx, client := context.Background(), sendonly.New(be)
	reviews := handlers.NewContainer("reviews", handlers.WithBackend(be))
	handlers.RegisterFunc(reviews, askLater)
	defer demo.Start(reviews)()
	demo.Check(reviews.Invoke(ctx, OrderShipped{OrderID: "41"}))

	token, err := client.Schedule(ctx, ShipOrder{OrderID: "42"}, "shipping", time.Now().AddDate(0, 1, 0))
	demo.Check(err)

	if err := client.Cancel(ctx, token); errors.Is(err, sendonly.ErrTooLate) {
		fmt.Println("the order is already on its way")
	} else {
		fmt.Println("cancelled:", err == nil)
	}
	// Output: cancelled: true
}

type (
	AskPrice struct{ Kilos int }
	Price    struct{ Euros int }
)

func quote(_ context.Context, b *bus.Bus, m AskPrice) error {
	return b.Reply(Price{Euros: 2 * m.Kilos})
}

func Example_request() {
	be, closeBackend := demo.Backend()
	defer closeBackend()
	post := handlers.NewContainer("post", handlers.WithBackend(be))
	handlers.RegisterFunc(post, quote)
	defer demo.Start(post)()

	client := sendonly.New(be)
	defer client.Close()
	ctx, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	price, err := sendonly.Request[Price](ctx, client, AskPrice{Kilos: 3}, "post")

	fmt.Println(price.Euros, err)
	// Output: 6 <nil>
}
