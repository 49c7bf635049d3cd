package workqueue

import (
	"errors"
	"fmt"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/transport"
)

var (
	// ErrSettled is returned by a second Ack or Nack of a message.
	ErrSettled = errors.New("the message is already settled: call Ack or Nack once, and neither with WithReceiveAndDelete")
	// ErrLeaseLost is returned by Ack and Nack for a message that has gone back
	// to its queue, after an outage or [PullQueue.Close], and will come again.
	ErrLeaseLost = transport.ErrLeaseLost
)

// Message is a received message. It stays hidden from other consumers, also after
// its loop has ended, until Ack or Nack is called or its queue is closed. It may
// gain fields.
type Message[T any] struct {
	Body T
	// ID and Headers are empty for a bare message.
	ID      string
	Headers map[string]string
	// Attempt counts from 1. For a bare message it equals Deliveries.
	Attempt int
	// Deliveries also counts those that ended in a crash or were only prefetched.
	Deliveries int

	claim *claim
}

// claim connects a message to the goroutine that settles its delivery.
type claim struct {
	isSettled atomic.Bool
	verdict   chan error
	// done is closed once the delivery is over, and err is then how it went.
	done chan struct{}
	err  error
}

// Ack removes the message. It is safe from any goroutine, and works after the
// loop's context has ended. After an error other than [ErrSettled] the message
// may come again.
func (m *Message[T]) Ack() error { return m.claim.settle(nil) }

// Nack spends an attempt. The message comes again after the retry delay, or goes
// to the dead-letter queue if it has no retries left. The cause may be nil. It
// is logged, stored in a dead letter's envelope, and may be a [bus.Permanent] or
// a [bus.RetryAfter]. Otherwise Nack behaves as Ack does.
func (m *Message[T]) Nack(cause error) error {
	if cause == nil {
		cause = errors.New("the consumer nacked the message")
	}
	return m.claim.settle(&worker.Failure{Err: cause})
}

func (c *claim) settle(verdict error) error {
	if c.isSettled.Swap(true) {
		return ErrSettled
	}
	select {
	case c.verdict <- verdict:
		<-c.done
		return c.err
	case <-c.done:
		return fmt.Errorf("%w, so it will come again", ErrLeaseLost)
	}
}
