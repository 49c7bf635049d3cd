package transport

import (
	"context"
	"iter"
	"time"
)

// Surveyor is implemented by transports that can tell more of a queue than [Counts].
type Surveyor interface {
	// Survey describes a queue, or returns ErrQueueNotFound.
	Survey(ctx context.Context, queue string) (Backlog, error)
}

// Backlog is the approximate content of a queue, by what its messages wait for. A field
// is negative if the server does not tell.
type Backlog struct {
	// Due counts the messages that wait for a receiver. Where Leased is not told, it may
	// count those too.
	Due int
	// Scheduled counts those that wait out the delay of a send or a requeue.
	Scheduled int
	Leased    int
	// OldestDue is how long the first of the due messages has been due, or zero for none.
	OldestDue time.Duration
}

// DelayReader is implemented by transports that can reach messages whose delay has not
// ended, which lets an operator purge them.
type DelayReader interface {
	// Delayed yields the messages that wait out a delay, in bounded pages and in any
	// order. The caller may take messages meanwhile. An error is the last thing yielded,
	// and a missing queue has no messages.
	Delayed(ctx context.Context, queue string) iter.Seq2[Delayed, error]
}

// Delayed is a message whose delay has not ended.
type Delayed struct {
	Body []byte
	// Take leases the message ahead of its time, or returns ErrLeaseLost if anyone has
	// received it since it was read. If the lease runs out, the message may come early.
	Take func(ctx context.Context, lease time.Duration) (Lease, error)
}
