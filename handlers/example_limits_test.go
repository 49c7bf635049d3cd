package handlers_test

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	ChargeCard   struct{ Tenant string }
	RefundCard   struct{ Tenant string }
	ExportLedger struct{ Tenant string }
)

func ExampleLimited() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	c := handlers.NewContainer("billing", handlers.WithBackend(b))
	var calls sync.WaitGroup
	charge := func(context.Context, *bus.Bus, ChargeCard) error { calls.Done(); return nil }
	refund := func(context.Context, *bus.Bus, RefundCard) error { calls.Done(); return nil }

	provider := handlers.Limit{Name: "provider", Rate: 20, Per: time.Second, Concurrent: 5}
	handlers.RegisterFunc(c, charge, handlers.Limited(provider))
	handlers.RegisterFunc(c, refund, handlers.Limited(provider))

	defer demo.Start(c)()
	began, client := time.Now(), sendonly.New(b)
	calls.Add(21)
	for range 21 {
		demo.Check(client.Send(context.Background(), ChargeCard{}, "billing"))
	}
	calls.Wait()
	fmt.Println("21 calls took over a second:", time.Since(began) > time.Second)
	// Output: 21 calls took over a second: true
}

func ExampleLimitedBy() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	c := handlers.NewContainer("billing", handlers.WithBackend(b))
	export := func(_ context.Context, _ *bus.Bus, m ExportLedger) error {
		fmt.Println("exporting for", m.Tenant)
		return nil
	}

	exports := handlers.Limit{Name: "exports", Rate: 1, Per: time.Hour}
	handlers.RegisterFunc(c, export, handlers.LimitedBy(exports, func(m ExportLedger) string { return m.Tenant }))

	defer demo.Start(c)()
	demo.Check(c.Invoke(context.Background(), ExportLedger{Tenant: "north"}))
	demo.Check(c.Invoke(context.Background(), ExportLedger{Tenant: "south"}))
	// Output:
	// exporting for north
	// exporting for south
}

func ExampleRegisterFunc_snooze() {
	b, closeBackend := demo.Backend()
	defer closeBackend()
	c := handlers.NewContainer("billing", handlers.WithBackend(b))
	ledgerIsClosed := func(string) bool { return false }

	handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, m ExportLedger) error {
		if !ledgerIsClosed(m.Tenant) {
			return bus.Snooze(10 * time.Minute)
		}
		return b.Publish(m, "exports")
	})

	defer demo.Start(c)()
	fmt.Println(c.Invoke(context.Background(), ExportLedger{Tenant: "north"}))
	// Output: snoozed for 10m0s
}
