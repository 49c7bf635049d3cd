package workload

import (
	"context"
	"sync/atomic"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/sendonly"
)

// Inbox is the service of the plain messages.
const Inbox = "inbox"

// Send times n sends of one message each. It deletes the queue afterwards, so
// that a shared server is as empty for the next run.
func Send(tb testing.TB, b *backend.Backend, n int) Result {
	tb.Helper()
	client := sendonly.New(b)
	Must(tb, client.Send(tb.Context(), NewMessage(n), Inbox)) // creates the queue
	result := Timed(n, func() {
		Parallel(tb, n, func(i int) error { return client.Send(tb.Context(), NewMessage(i), Inbox) })
	})
	Await(tb, "queued messages", n+1, func() int { return Depth(tb, b, Inbox) })
	Expect(tb, "queued messages", Depth(tb, b, Inbox), n+1)
	drivers := seam.Open(b)
	Must(tb, drivers.Transport.Delete(tb.Context(), drivers.Queue(Inbox)))
	return result
}

// Fill queues n messages in batches.
func Fill[M any](tb testing.TB, b *backend.Backend, service string, n int, message func(number int) M) {
	tb.Helper()
	const batchSize = 2000
	client := sendonly.New(b)
	for first := 0; first < n; first += batchSize {
		batch := make([]sendonly.Message, min(batchSize, n-first))
		for i := range batch {
			batch[i] = sendonly.Message{Body: message(first + i), Service: service}
		}
		Must(tb, client.SendBatch(tb.Context(), batch))
	}
}

// Consume queues n messages, and times their handling.
func Consume(tb testing.TB, b *backend.Backend, n int) Result {
	tb.Helper()
	Drain(tb, b, 0) // a service's first start creates queues, which the peers' times leave out too
	Fill(tb, b, Inbox, n, NewMessage)
	return Drain(tb, b, n)
}

// Drain times the handling of the n messages that fill [Inbox].
func Drain(tb testing.TB, b *backend.Backend, n int) Result {
	tb.Helper()
	tally := NewTally(n)
	c := Container(b, Inbox)
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Message) error {
		tally.Add(m)
		return nil
	})
	took := Work(tb, c, n)
	tally.Check(tb)
	Expect(tb, "messages left", Depth(tb, b, Inbox), 0)
	return Result{n, took}
}

// Tally counts how often each numbered message was handled.
type Tally struct {
	each  []atomic.Int32
	total atomic.Int64
}

// NewTally expects the numbers below n.
func NewTally(n int) *Tally { return &Tally{each: make([]atomic.Int32, n)} }

// Add counts a message.
func (t *Tally) Add(m Message) {
	t.each[m.Number].Add(1)
	t.total.Add(1)
}

// Await waits until there were as many messages as expected.
func (t *Tally) Await(tb testing.TB) {
	tb.Helper()
	Await(tb, "handled messages", len(t.each), func() int { return int(t.total.Load()) })
}

// Check ends the test unless each message came once.
func (t *Tally) Check(tb testing.TB) {
	tb.Helper()
	for number := range t.each {
		if times := t.each[number].Load(); times != 1 {
			tb.Fatalf("message %d was handled %d times", number, times)
		}
	}
}
