package ledger

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// WriteJointly is Write with messages that are sent, and leases that are acknowledged,
// if and only if it lands. It takes those only on a back end that is joint.
func (s Shard) WriteJointly(ctx context.Context, ops []persistence.Op, msgs []transport.Message, acks []transport.Lease) (versions []persistence.Version, err error) {
	if len(msgs)+len(acks) == 0 {
		return s.Write(ctx, ops...)
	}
	joint := transport.Joint{Partition: s.partition, Ops: s.sealed(ctx, ops), Messages: msgs, Acks: acks}
	err = s.Retry(ctx, func() (err error) {
		versions, err = s.Transport.(transport.Joiner).Commit(ctx, s.Store, joint)
		return err
	})
	return versions, err
}
