package main

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/example/shipping"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

// basket returns orders whose ids differ from those of any other visit.
func basket(visit string) []order.Place {
	const card, address = "visa", "12 Harbour Road"
	return []order.Place{
		{OrderID: visit + "-1", Item: "a teapot", Cents: 2400, Card: card, Address: address},
		{OrderID: visit + "-2", Item: "a piano", Cents: 890000, Card: payment.DeclinedCard, Address: address},
		{OrderID: visit + "-3", Item: "a poster", Cents: 1550, Card: card, Address: address, Attachment: make([]byte, 1<<20)},
		{OrderID: visit + "-4", Item: "a compass", Cents: 3200, Card: card, Address: shipping.Nowhere},
		{OrderID: visit + "-5", Item: "an alarm clock", Cents: 1900, Card: payment.SilentCard, Address: address, PayWithin: time.Second},
	}
}

// shop places the orders, and shows their progress until all have ended.
func shop(ctx context.Context, b *backend.Backend, db *shopdb.DB, opts []handlers.Option, out io.Writer) (err error) {
	visit := strings.ToLower(rand.Text()[:6])
	events := make(chan order.Progress)
	watching, stopWatching := context.WithCancel(ctx)
	defer stopWatching()

	// A temporary service's queue and subscription go when it stops.
	watcher := handlers.NewContainer("temporary-customer-"+visit, opts...)
	watcher.Subscribe(order.ProgressTopic)
	handlers.RegisterFunc(watcher, func(_ context.Context, _ *bus.Bus, m order.Progress) error {
		select {
		case events <- m:
		case <-watching.Done():
		}
		return nil
	})
	if err := watcher.Start(ctx); err != nil {
		return err
	}
	defer func() {
		stopWatching()
		err = errors.Join(err, watcher.Stop(context.WithoutCancel(ctx)))
	}()

	orders := basket(visit)
	for _, o := range orders {
		if err := db.Place(ctx, o); err != nil {
			return err
		}
	}
	if err := show(ctx, orders, events, out); err != nil {
		return err
	}
	return summarise(ctx, orderservice.NewReader(b), orders, out)
}

// show prints each order's events once and in order, however they arrive.
func show(ctx context.Context, orders []order.Place, events <-chan order.Progress, out io.Writer) error {
	type step struct {
		orderID string
		number  int
	}
	arrived, next := map[step]order.Progress{}, map[string]int{}
	for _, o := range orders {
		next[o.OrderID] = 1
	}
	for len(next) > 0 {
		select {
		case <-ctx.Done():
			return fmt.Errorf("%d orders were still open: %w", len(next), context.Cause(ctx))
		case e := <-events:
			id := e.OrderID
			arrived[step{id, e.Step}] = e
			for e, ok := arrived[step{id, next[id]}]; ok; e, ok = arrived[step{id, next[id]}] {
				fmt.Fprintf(out, "%s  %-9s  %s\n", id, e.Stage, e.Detail)
				if next[id]++; e.Stage.IsFinal() {
					delete(next, id)
				}
			}
		}
	}
	return nil
}

// summarise waits for the refunds, which follow an order's last event.
func summarise(ctx context.Context, reader *saga.Reader[orderservice.Order], orders []order.Place, out io.Writer) error {
	count := map[saga.Status]int{}
	for _, o := range orders {
		stored, err := reader.Get(ctx, o.OrderID)
		for err == nil && stored.Status == saga.Compensating {
			time.Sleep(100 * time.Millisecond)
			stored, err = reader.Get(ctx, o.OrderID)
		}
		if err != nil {
			return err
		}
		count[stored.Status]++
	}
	_, err := fmt.Fprintf(out, "%d shipped, %d cancelled\n", count[saga.Completed], count[saga.Aborted])
	return err
}
