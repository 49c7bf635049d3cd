package transport

import "context"

// Scanner is implemented by transports that can show all of a queue, delayed and leased
// messages too, without changing anything.
type Scanner interface {
	// Scan calls visit for each message, in any order, and holds only a page of them at
	// a time. It ends with visit's first error, or with ErrQueueNotFound. A message that is
	// sent, received or requeued meanwhile may be missed or seen twice. Lease is nil.
	Scan(ctx context.Context, queue string, visit func(Delivery) error) error
}
