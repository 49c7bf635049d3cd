package transport

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
)

// Joiner is implemented by transports that can share a transaction with a store,
// because both are one database. A saga step, its sends and its acknowledgement
// then cost one commit. transporttest.RunJoiner checks an implementation.
type Joiner interface {
	// Joins reports whether the transport can commit with this store, and will then
	// refuse no message that is within its limits and may create its queue.
	Joins(persistence.Store) bool
	// Commit makes a joint durable, all of it or none, with a store that the
	// transport joins. Its results are those of the store's Write.
	Commit(context.Context, persistence.Store, Joint) ([]persistence.Version, error)
}

// Joint is a write to a store together with what happens in queues if it lands.
type Joint struct {
	// Partition and Ops are those of a write. There is one operation at least.
	Partition persistence.Partition
	Ops       []persistence.Op
	// Messages are within the transport's limits, and none has MustExist.
	Messages []Message
	// Acks are leases from this transport whose messages are removed. A lease that is
	// lost changes nothing, and the rest of the joint still lands. The caller may renew
	// these leases during the commit, and makes no call on them once it has succeeded.
	Acks []Lease
}
