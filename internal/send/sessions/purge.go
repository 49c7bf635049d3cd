package sessions

import (
	"cmp"
	"context"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// purgeLease is how long an entry stays locked if a purge dies with it.
const purgeLease = 30 * time.Second

// Count returns how many messages wait in a service's sessions. It reads them all.
func Count(ctx context.Context, b *storage.Backend, service string) (n int, err error) {
	from, to := ledger.Under(ledger.SessionLog)
	for _, err := range ledger.Scan(ctx, ledger.Tolerant(ledger.All(b, service)), from, to, pageSize) {
		if err != nil {
			return 0, err
		}
		n++
	}
	return n, nil
}

// Purge offers drop each message that waits in a service's sessions and is not being
// handled. It is called from several goroutines. The entry goes if drop acknowledges it,
// and stays with a new body if drop requeues it.
func Purge(ctx context.Context, b *storage.Backend, service string, drop func(context.Context, transport.Delivery) error) error {
	drops, going := errgroup.WithContext(ctx)
	drops.SetLimit(b.Parallel)
	from, to := ledger.Under(ledger.SessionLog)
	for listed, err := range ledger.Scan(going, ledger.All(b, service), from, to, pageSize) {
		if err != nil || going.Err() != nil {
			return cmp.Or(drops.Wait(), err, ctx.Err())
		}
		drops.Go(func() error { return offer(ctx, listed, drop) })
	}
	return drops.Wait()
}

func offer(ctx context.Context, listed ledger.Listed, drop func(context.Context, transport.Delivery) error) error {
	r, err := decodeRow(listed.Record)
	if err != nil {
		return err
	}
	hold, err := listed.Shard.Lock(ctx, listed.Record, purgeLease)
	if errors.Is(err, ledger.ErrBusy) {
		return nil
	} else if err != nil {
		return err
	}
	l := &purgedEntry{shard: *listed.Shard, row: r, hold: hold}
	if err = drop(ctx, transport.Delivery{Body: r.Message, Count: r.Count + 1, EnqueuedAt: r.Appended, Lease: l}); !l.isSettled {
		hold.Release(ctx)
	}
	return err
}

// purgedEntry is the lease of an entry anywhere in its log.
type purgedEntry struct {
	transport.Lease
	shard     ledger.Shard
	row       row
	hold      *ledger.Hold
	isSettled bool
}

func (e *purgedEntry) Ack(ctx context.Context) error {
	_, err := e.shard.Write(ctx, e.hold.End().Delete())
	if storage.IsConflict(err) {
		return transport.ErrLeaseLost
	}
	if e.isSettled = err == nil; e.isSettled {
		for _, k := range e.row.Outbox {
			e.shard.Discard(ctx, k.Blob)
		}
	}
	return err
}

// Requeue also gives up on the entry's notice, which may be waiting for a distant retry.
func (e *purgedEntry) Requeue(ctx context.Context, body []byte, _ time.Duration) error {
	e.row.stored, e.isSettled = e.hold.End(), true
	e.row.Message, e.row.Due, e.row.Notice = body, time.Time{}, ""
	_, err := e.shard.Write(ctx, e.row.encoded().Save())
	if storage.IsConflict(err) {
		return transport.ErrLeaseLost
	}
	return err
}

// IsSpent reports whether a notice may leave its queue, since its log is empty.
func IsSpent(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (bool, error) {
	var n notice
	if !b.HasStore() || envelope.Unmarshal(e.Data, &n) != nil || n.Session == "" {
		return false, nil
	}
	page, err := Open(b, service, n.Session).page(ctx, "", 1)
	return err == nil && len(page) == 0, err
}
