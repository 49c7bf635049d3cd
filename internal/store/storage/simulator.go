package storage

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/collect"
)

// Simulator schedules the work that passes no driver, such as that on the user's own database.
type Simulator interface {
	// Transact runs a handler's whole transaction as one call, with the faults of one.
	// The transaction commits only if mayCommit returns nil.
	Transact(ctx context.Context, do func(mayCommit func() error) error) error
	// AddRelay has sweep called whenever a transaction may have committed.
	AddRelay(sweep func(context.Context) (sent []collect.Send))
	// Yield returns once every other goroutine waits. Those that yield together go on one
	// at a time, in the order of their keys. The caller must hold no mutex.
	Yield(ctx context.Context, key string)
}
