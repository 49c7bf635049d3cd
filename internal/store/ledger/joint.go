package ledger

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// WriteJointly is Write with messages that are sent, and leases that are acknowledged,
// if and only if it lands. It takes those only on a back end that is joint.
func (s Shard) WriteJointly(ctx context.Context, ops []persistence.Op, msgs []transport.Message, acks []transport.Lease) error {
	if len(msgs)+len(acks) == 0 {
		_, err := s.Write(ctx, ops...)
		return err
	}
	ops = s.sealed(ctx, ops)
	return s.Retry(ctx, func() error {
		return s.Transport.(transport.Joiner).Commit(ctx, s.Store, transport.Joint{Partition: s.partition, Ops: ops, Messages: msgs, Acks: acks})
	})
}
