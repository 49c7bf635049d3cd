package workload

import (
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/internal/intercept"
)

const messagesPerOrder = 5

// IdleOrder returns the median of n orders that each have the services to
// themselves. It blocks until their last acknowledgement: a sleep would be a large
// part of the time, and polling takes the core that a flush returns to.
func IdleOrder(tb testing.TB, b *backend.Backend, n int) Result {
	acks := make(chan struct{}, messagesPerOrder)
	s := StartShop(tb, reportingAcks(b, acks))
	result := Alone(n, func() {
		Must(tb, s.place(s.placed))
		s.placed++
		for range messagesPerOrder {
			select {
			case <-acks:
			case <-time.After(patience):
				tb.Fatal("an order's messages were not all acknowledged")
			}
		}
	})
	s.awaitAcknowledged()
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

func reportingAcks(b *backend.Backend, acks chan<- struct{}) *backend.Backend {
	drivers := *seam.Open(b)
	drivers.Transport = intercept.Joiner(drivers.Transport, func(c intercept.Call, do func() error) error {
		if err := do(); err != nil {
			return err
		}
		for range c.Acks {
			select {
			case acks <- struct{}{}:
			default: // a redelivery, which fails the final count
			}
		}
		return nil
	})
	return seam.Wrap[backend.Backend](&drivers)
}
