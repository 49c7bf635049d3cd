// Package transport is the contract of a queue driver. A driver only moves
// bytes; retries, poison queues and every messaging pattern are built above
// it. Package transporttest checks a driver against this contract.
//
// Queue names are 3 to 63 lower-case letters, digits and single inner hyphens.
// All methods are safe for concurrent use and return when their context ends.
// After an error other than this package's, the call may or may not have taken
// effect, and the caller may repeat it.
package transport

import (
	"context"
	"errors"
	"time"
)

var (
	// ErrQueueNotFound reports a queue that is missing and may not be created.
	ErrQueueNotFound = errors.New("queue not found")
	// ErrTooLarge reports a body over [Limits].MaxBytes.
	ErrTooLarge = errors.New("message too large for the transport")
	// ErrFull reports that a message was surely not stored, for lack of room. The
	// caller may try again later. A driver that cannot be sure returns another error.
	ErrFull = errors.New("no room to store it")
	// ErrLeaseLost reports that a delivery no longer belongs to the caller.
	ErrLeaseLost = errors.New("lease on the message is lost")
)

// Transport is a set of durable queues with at-least-once delivery. It need
// not keep order, and it never expires or drops a message by itself.
type Transport interface {
	// Limits states what this transport can carry.
	Limits() Limits
	// Send returns nil once every message is durable. It takes any number of
	// messages for any queues, and creates the queues that are missing. When
	// only some fail, it returns a [BatchError].
	Send(ctx context.Context, msgs []Message) error
	// Listen opens a receiver, and creates its queue if that is missing. The
	// context bounds only the opening.
	Listen(ctx context.Context, queue string, o ListenOptions) (Receiver, error)
	// Count tells how many messages a queue holds, or ErrQueueNotFound.
	Count(ctx context.Context, queue string) (Counts, error)
	// Delete removes a queue with its messages. A missing queue is no error.
	Delete(ctx context.Context, queue string) error
	// Close frees connections and goroutines. Messages stay.
	Close() error
}

// Limits states what a transport can carry.
type Limits struct {
	// MaxBytes is the largest body, before any encoding by the driver.
	MaxBytes int
	// MaxDelay is the longest delay of one send or requeue; zero means no
	// limit. Callers reach longer delays in several hops.
	MaxDelay time.Duration
}

// Message is a body on its way to a queue.
type Message struct {
	Queue string
	Body  []byte
	// Delay hides the message for at least this long. Drivers round up.
	Delay time.Duration
	// MustExist fails the message with ErrQueueNotFound rather than create
	// its queue.
	MustExist bool
	// Verbatim asks a driver that encodes bodies, as Storage Queues use
	// base64, to write this one as it is.
	Verbatim bool
}

// ListenOptions configures a [Receiver].
type ListenOptions struct {
	// Lease is how long a delivery stays hidden without a renewal.
	Lease time.Duration
	// Prefetch is how many unsettled deliveries the caller usually holds. A
	// driver reads no further ahead, but still serves a caller that asks for
	// more.
	Prefetch int
	// MayReadAhead lets a driver read past the prefetch while the caller is quick. It
	// gives those messages back soon after the caller has slowed down.
	MayReadAhead bool
	// Temporary, when positive, lets the driver make a queue that the server
	// removes after being unused for this long. Drivers may ignore it.
	Temporary time.Duration
	// MustExist returns ErrQueueNotFound rather than create the queue.
	MustExist bool
}

// Receiver takes messages from one queue. One goroutine calls Receive at a time.
type Receiver interface {
	// Receive returns up to limit deliveries as soon as there is one. While the
	// queue is empty it blocks for about wait and then returns none. A driver
	// that must poll looks once per call; it may return early with none when it
	// has reason to think that another look will find a message. A receiver
	// outlives outages: after an error, a later call reconnects.
	Receive(ctx context.Context, limit int, wait time.Duration) ([]Delivery, error)
	// Close gives back what was read ahead. Deliveries that are still
	// unsettled come again, at the latest when their leases end.
	Close() error
}

// Poller is implemented by receivers that do not see a message from another process
// until the next call of Receive. Callers that expect one keep their waits short.
type Poller interface {
	// EndWait has the running Receive, or else the next, return without waiting.
	EndWait()
}

// Delivery is a received message, hidden from other receivers under a lease.
type Delivery struct {
	// ID is the queue's own name for the message: the same on every delivery,
	// also after a requeue, or else empty.
	ID   string
	Body []byte
	// Encoded is the text that the queue holds, if Body was decoded from it.
	Encoded []byte
	// Count is 1 at the first delivery and grows with each later one, also
	// across a [Lease].Requeue.
	Count int
	// EnqueuedAt is when the message was sent, and ExpiresAt when the server
	// will drop a message from another program. Zero means unknown or never.
	EnqueuedAt, ExpiresAt time.Time
	// Until is when the lease ends, by this machine's clock.
	Until time.Time
	// DeadLettered is the server's reason, if it set the message aside itself.
	DeadLettered string
	// Lease settles the delivery. It is nil in the result of a peek.
	Lease Lease
}

// Lease is the hold on one delivery. Its methods are called one at a time.
// Once the message has gone to another receiver they change nothing and return
// ErrLeaseLost; they may also do so after a lost response to a call that took
// effect. A driver may merge concurrent calls on many leases into one request.
type Lease interface {
	// Renew extends the lease and returns its new end.
	Renew(ctx context.Context) (time.Time, error)
	// Ack removes the message.
	Ack(ctx context.Context) error
	// Requeue ends the lease and shows the message again after the delay, with
	// a new body unless body is nil. A driver that cannot do that in one step
	// sends the copy before it removes the original.
	Requeue(ctx context.Context, body []byte, delay time.Duration) error
}

// Counts is the approximate content of a queue.
type Counts struct {
	// Total counts every message that the server reports for the queue.
	Total int
	// Hidden is how many of them are delayed or leased, or -1 if the server
	// does not tell.
	Hidden int
}

// Lister is implemented by transports that can name their queues.
type Lister interface {
	// Queues returns the names that start with prefix, sorted.
	Queues(ctx context.Context, prefix string) ([]string, error)
}

// Peeker is implemented by transports that can show messages without leasing
// them or raising their counts.
type Peeker interface {
	// Peek returns up to limit visible messages from the head of a queue, or
	// ErrQueueNotFound. The server may cap the number.
	Peek(ctx context.Context, queue string, limit int) ([]Delivery, error)
}

// BatchError holds the outcome of each message of a Send, in order; nil marks
// a message that was sent.
type BatchError []error

// Error names the first failure.
func (e BatchError) Error() string {
	for _, err := range e {
		if err != nil {
			return err.Error()
		}
	}
	return "no message failed"
}

// Unwrap returns the failures.
func (e BatchError) Unwrap() []error {
	var failures []error
	for _, err := range e {
		if err != nil {
			failures = append(failures, err)
		}
	}
	return failures
}

// OrNil returns nil if no message failed, and otherwise e.
func (e BatchError) OrNil() error {
	if e.Unwrap() == nil {
		return nil
	}
	return e
}
