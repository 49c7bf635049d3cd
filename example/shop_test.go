package main

import (
	"flag"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/example/shipping"
	"github.com/sagabus/sagabus/example/shipping/shippingservice"
	"github.com/sagabus/sagabus/saga"
)

const month = 30 * 24 * time.Hour

var teapot = order.Place{OrderID: "42", Item: "a teapot", Cents: 2400, Card: "visa", Address: "12 Harbour Road"}

func teapotWith(card, address string) order.Place {
	o := teapot
	o.Card, o.Address = card, address
	return o
}

// simulatedShop is the three services, and what they do to the world outside.
type simulatedShop struct {
	*bustest.World
	provider *paymentservice.Provider
	carrier  *shippingservice.Carrier
}

func openShop(w *bustest.World) simulatedShop {
	s := simulatedShop{w, paymentservice.NewProvider(), shippingservice.NewCarrier()}
	w.Start(orderservice.NewContainer(), paymentservice.NewContainerWith(s.provider), shippingservice.NewContainerWith(s.carrier))
	return s
}

func (s simulatedShop) order(id string) saga.Snapshot[orderservice.Order] {
	return bustest.Saga[orderservice.Order](s.World, order.Service, order.Saga, id)
}

// checkBooks is the shop's invariant: an order ends paid and shipped, or neither.
func (s simulatedShop) checkBooks(o order.Place) {
	status, kept, isOnItsWay := s.order(o.OrderID).Status, s.provider.Kept(o.OrderID), s.carrier.IsOnItsWay(o.OrderID)
	isDone := status == saga.Completed && kept == o.Cents && isOnItsWay
	isUndone := status == saga.Aborted && kept == 0 && !isOnItsWay
	if !isDone && !isUndone {
		s.Errorf("order %s is %s, with %d cents kept and a parcel on its way: %t", o.OrderID, status, kept, isOnItsWay)
	}
	if poison := s.Poisoned(); len(poison) > 0 {
		s.Errorf("poison: %+v", poison)
	}
}

var journeys = map[string]struct {
	order   order.Place
	stages  []order.Stage
	refunds int
}{
	"a plain order is shipped":      {teapot, []order.Stage{order.Placed, order.Paid, order.Shipped}, 0},
	"a declined order is cancelled": {teapotWith(payment.DeclinedCard, teapot.Address), []order.Stage{order.Placed, order.Cancelled}, 0},
	"an unpaid order times out":     {teapotWith(payment.SilentCard, teapot.Address), []order.Stage{order.Placed, order.Cancelled}, 0},
	"a late payment is refunded":    {teapotWith(payment.SlowCard, teapot.Address), []order.Stage{order.Placed, order.Cancelled}, 1},
	"a failed shipment is refunded": {teapotWith(teapot.Card, shipping.Nowhere), []order.Stage{order.Placed, order.Paid, order.Cancelled}, 1},
}

func TestJourneys(t *testing.T) {
	for name, want := range journeys {
		t.Run(name, func(t *testing.T) {
			bustest.Run(t, func(w *bustest.World) {
				shop := openShop(w)
				w.Send(want.order, order.Service)
				w.Advance(month)

				var stages []order.Stage
				for _, event := range bustest.Published[order.Progress](w) {
					stages = append(stages, event.Body.Stage)
				}
				if refunds := len(bustest.Sent[payment.Refund](w)); !slices.Equal(stages, want.stages) || refunds != want.refunds {
					w.Errorf("got %v with %d refunds, want %v with %d", stages, refunds, want.stages, want.refunds)
				}
				shop.checkBooks(want.order)
			})
		})
	}
}

func TestAnOrderPlacedTwiceIsChargedOnce(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		openShop(w)
		w.Send(teapot, order.Service)
		w.Send(teapot, order.Service)
		w.Settle()
		if charges := bustest.Sent[payment.Charge](w); len(charges) != 1 {
			w.Errorf("got %d charges", len(charges))
		}
	})
}

func booksBalance(o order.Place) func(*bustest.World) {
	return func(w *bustest.World) {
		shop := openShop(w)
		w.Send(o, order.Service)
		w.Advance(month)
		w.Settle()
		shop.checkBooks(o)
	}
}

var schedules = flag.Int("schedules", 750, "how many schedules to explore, over all journeys")

func TestTheBooksBalanceWhateverGoesWrong(t *testing.T) {
	for name, journey := range journeys {
		t.Run(name, func(t *testing.T) {
			bustest.Explore(t, booksBalance(journey.order), bustest.WithSchedules(*schedules/len(journeys)))
		})
	}
	t.Run("an attachment goes through the blob store", func(t *testing.T) {
		poster := teapot
		poster.Attachment = make([]byte, 150<<10)
		bustest.Explore(t, booksBalance(poster), bustest.WithSchedules(20))
	})
}

// In this schedule, a week-old copy of the order repeats the charge, whose answer takes an hour.
func TestASlowAnswerToALateCopyIsNoLatePayment(t *testing.T) {
	bustest.Explore(t, booksBalance(teapotWith(payment.SlowCard, teapot.Address)), bustest.WithSeed(35139))
}

func BenchmarkExploringAnOrder(b *testing.B) {
	// Virtual time needs a T, and a benchmark has none.
	if failure := bustest.Find(new(testing.T), booksBalance(teapot), bustest.WithSchedules(b.N)); failure != nil {
		b.Fatal(failure)
	}
	b.ReportMetric(float64(b.N)/b.Elapsed().Seconds(), "schedules/s")
}
