package storage

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Joiner is a transport that can send in the transaction of a store's write.
type Joiner interface {
	// Joins reports whether it can do so with this store, and will then refuse no
	// message that is within its limits and may create its queue.
	Joins(persistence.Store) bool
	// SendWith applies the operations, which are not volatile, and sends the
	// messages, all or nothing. Its errors are those of a write.
	SendWith(context.Context, []transport.Message, persistence.Store, persistence.Partition, []persistence.Op) error
}

// IsJoint reports whether a write can carry messages.
func (b *Backend) IsJoint() bool {
	joiner, isJoiner := b.Transport.(Joiner)
	return isJoiner && joiner.Joins(b.Store)
}
