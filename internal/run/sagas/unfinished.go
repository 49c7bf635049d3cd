package sagas

import (
	"cmp"
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// EachUnfinished reads a saga's running and compensating runs, and holds only a few at a
// time. It calls visit concurrently, with the run or with the reason that it cannot be
// read, and stops at visit's first error.
func EachUnfinished(ctx context.Context, b *storage.Backend, service, saga string, visit func(Instance, *State, error) error) error {
	const pageSize = 1000 // the index's rows are a key and little else
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(b.Parallel)
	for _, status := range []Status{Running, Compensating} {
		from, to := ledger.Under(ledger.Listing, saga, string(status))
		for _, shard := range ledger.All(b, service) {
			for row, err := range ledger.Scan(ctx, []ledger.Shard{shard.Tolerant()}, from, to, pageSize) {
				if err != nil || ctx.Err() != nil {
					return cmp.Or(reads.Wait(), err, ctx.Err())
				}
				entry, ok := entryAt(b, service, saga, status, row.Key[len(from):])
				if !ok {
					continue
				}
				reads.Go(func() error {
					state, err := entry.Read(ctx)
					if err == nil && (state == nil || state.Status != status) {
						return nil // it has moved on since it was listed
					}
					return visit(entry.Instance, state, err)
				})
			}
		}
	}
	return reads.Wait()
}

// IsTooNew reports the error for data that only a newer build reads.
func IsTooNew(err error) bool {
	return errors.Is(err, errNewerState) || errors.Is(err, ledger.ErrNewerFormat)
}

// IsStaleTimeout reports whether a message is a timeout that was moved or cancelled, or
// whose run has ended. Its step drops it unread.
func (s *Saga) IsStaleTimeout(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) bool {
	if s.TimeoutTypes[e.Type] == "" || !s.isOwn(e) {
		return false
	}
	state, err := Locate(b, service, s.Name, e.To.Instance).Read(ctx)
	isPending := state != nil && state.Run == e.To.Run && state.awaitsTimeout(e)
	return err == nil && !isPending
}
