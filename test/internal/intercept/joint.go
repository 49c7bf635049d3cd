package intercept

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Joiner is [Transport] for a transport that is to keep its joint commits, if it has
// any. They are calls named commit. The store must not be intercepted.
func Joiner(t transport.Transport, around Interceptor) transport.Transport {
	if joiner, isJoiner := t.(transport.Joiner); isJoiner {
		return faultyJoiner{faultyTransport{t, around}, joiner}
	}
	return Transport(t, around)
}

type faultyJoiner struct {
	faultyTransport
	transport.Joiner
}

func (f faultyJoiner) Commit(ctx context.Context, s persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	acks := make([]transport.Lease, len(j.Acks))
	for i, ack := range j.Acks {
		acks[i] = ack.(faultyLease).Lease
	}
	j.Acks = acks
	call := Call{Name: "commit", Messages: j.Messages, Ops: j.Ops, Acks: len(acks)}
	return intercept(f.around, call, func() ([]persistence.Version, error) { return f.Joiner.Commit(ctx, s, j) })
}
