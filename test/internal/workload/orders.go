package workload

import (
	"context"
	"fmt"
	"runtime"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

// OrderService holds the saga of a [Shop].
const OrderService = "orders"

const paymentService, shippingService, sagaName = "payments", "shipping", "order"

type (
	place   Message
	pay     Message
	paid    Message
	ship    Message
	shipped Message
)

type order struct{ Placed, Paid, Shipped int }

type orderSaga struct{ lastStep chan<- struct{} }

func (o orderSaga) Define(d *saga.Definition[order]) {
	key := func(m place) string { return strconv.Itoa(m.Number) }
	saga.StartedBy(d, key, func(_ context.Context, s *saga.Instance[order], m place) error {
		s.Data.Placed++
		return s.Send(pay(m), paymentService)
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[order], m paid) error {
		s.Data.Paid++
		return s.Send(ship(m), shippingService)
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[order], _ shipped) error {
		s.Data.Shipped++
		s.Complete()
		select {
		case o.lastStep <- struct{}{}:
		default:
		}
		return nil
	})
}

// Shop is three running services. An order is five messages and three locked
// saga steps.
type Shop struct {
	tb                         testing.TB
	backend                    *backend.Backend
	client                     *sendonly.Client
	orders, payments, shipping *handlers.HandlersContainer
	lastStep                   chan struct{}
	placed                     int
}

// StartShop runs the services until Stop, or until the test ends.
func StartShop(tb testing.TB, b *backend.Backend) *Shop {
	s := &Shop{
		tb: tb, backend: b, client: sendonly.New(b), lastStep: make(chan struct{}, 1),
		orders: Container(b, OrderService), payments: Container(b, paymentService), shipping: Container(b, shippingService),
	}
	saga.Register(s.orders, sagaName, orderSaga{s.lastStep})
	handlers.RegisterFunc(s.payments, func(_ context.Context, b *bus.Bus, m pay) error { return b.Reply(paid(m)) })
	handlers.RegisterFunc(s.shipping, func(_ context.Context, b *bus.Bus, m ship) error { return b.Reply(shipped(m)) })
	start(tb, s.orders)
	start(tb, s.payments)
	start(tb, s.shipping)
	return s
}

// Order times n orders, from the first send until the queues are empty.
func (s *Shop) Order(n int) Result {
	return Timed(n, func() {
		Parallel(s.tb, n, func(i int) error { return s.place(s.placed + i) })
		s.placed += n
		awaitHandled(s.tb, s.orders, 3*s.placed)
		s.awaitAcknowledged()
	})
}

func (s *Shop) place(number int) error {
	return s.client.Send(s.tb.Context(), place(NewMessage(number)), OrderService)
}

// orderOne never sleeps, since a sleep would be a large part of its time.
func (s *Shop) orderOne() {
	Must(s.tb, s.place(s.placed))
	s.placed++
	select {
	case <-s.lastStep:
	case <-time.After(patience):
		s.tb.Fatal("an order did not reach its last step")
	}
	s.awaitAcknowledged()
}

func (s *Shop) awaitAcknowledged() {
	deadline := time.Now().Add(patience)
	for _, service := range []string{paymentService, shippingService, OrderService} {
		for Depth(s.tb, s.backend, service) > 0 || int(s.orders.Stats().Handled) < 3*s.placed {
			if time.Now().After(deadline) {
				s.tb.Fatalf("the messages of %s were not all acknowledged", service)
			}
			runtime.Gosched()
		}
	}
}

// Stop checks the services' counts and stops them.
func (s *Shop) Stop() {
	for c, perOrder := range map[*handlers.HandlersContainer]int{s.orders: 3, s.payments: 1, s.shipping: 1} {
		awaitHandled(s.tb, c, perOrder*s.placed)
		Expect(s.tb, "handled messages", int(c.Stats().Handled), perOrder*s.placed)
		stop(s.tb, c)
	}
}

// checkStored reads every order back.
func (s *Shop) checkStored() {
	reader := saga.NewReader[order](s.backend, OrderService, sagaName)
	Parallel(s.tb, s.placed, func(i int) error {
		got, err := reader.Get(s.tb.Context(), strconv.Itoa(i))
		if err == nil && (got.Status != saga.Completed || got.Data != order{1, 1, 1}) {
			return fmt.Errorf("order %d is %s with %+v", i, got.Status, got.Data)
		}
		return err
	})
}

// Orders times n orders, sending included.
func Orders(tb testing.TB, b *backend.Backend, n int) Result {
	s := StartShop(tb, b)
	result := s.Order(n)
	s.Stop()
	s.checkStored()
	return result
}

// IdleOrder returns the median of n orders that each have the services to
// themselves.
func IdleOrder(tb testing.TB, b *backend.Backend, n int) Result {
	s := StartShop(tb, b)
	result := Alone(n, s.orderOne)
	s.Stop()
	s.checkStored()
	return result
}

// WarmUp is how many calls [Alone] does not time. A flush costs more while SQLite's
// log still grows, which it does only in a new file.
const WarmUp = 200

// Alone times n calls, each after a rest, and returns the median one.
func Alone(n int, do func()) Result {
	for range WarmUp {
		do()
	}
	times := make([]time.Duration, n)
	for i := range times {
		time.Sleep(20 * time.Millisecond)
		times[i] = Timed(1, do).Took
	}
	slices.Sort(times)
	return Result{1, times[n/2]}
}
