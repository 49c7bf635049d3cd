package ledger

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// A blob store has no conditional write, so a reseal could put back what has just been
// replaced or deleted. It therefore locks a blob from its last look at it until its own
// write has landed.

// LockBlob waits for the lock of a blob. The back end must have a store.
func LockBlob(ctx context.Context, b *storage.Backend, key claimcheck.Key) (hold *Hold, err error) {
	const lease = 30 * time.Second
	err = whenUnlocked(ctx, b, key, func(row Record) (err error) {
		hold, err = KeysShard(b).Lock(ctx, row, lease)
		return err
	})
	return hold, err
}

func whenUnlocked(ctx context.Context, b *storage.Backend, key claimcheck.Key, then func(Record) error) (err error) {
	rowKey := Key("put", envelope.Derive(key.Container, key.Name))
	b.Backoff(5*time.Millisecond, time.Second).Retry(ctx, func() (done bool) {
		var row Record
		if row, err = KeysShard(b).Load(ctx, rowKey); err == nil && row.IsLocked() {
			err = ErrBusy
		} else if err == nil {
			err = then(row)
		}
		return !errors.Is(err, ErrBusy)
	})
	return err
}

// WipeBlob makes a call that deletes or empties a blob, so that no reseal undoes it. With
// keys it calls again once the blob is seen unlocked: an earlier reseal has landed by then,
// and a later one finds nothing to copy. Unlike a lock, that works on a full disk.
func WipeBlob(ctx context.Context, b *storage.Backend, key claimcheck.Key, wipe func() error) error {
	if err := b.Retry(ctx, wipe); err != nil || !b.Keys.IsSealing() || !b.HasStore() {
		return err
	}
	return whenUnlocked(ctx, b, key, func(Record) error { return b.Retry(ctx, wipe) })
}

// DeleteBlob removes a blob of any container for good.
func DeleteBlob(ctx context.Context, b *storage.Backend, key claimcheck.Key) error {
	return WipeBlob(ctx, b, key, func() error { return b.Blobs.Delete(ctx, key) })
}

// DeleteBlob removes a blob of our container for good.
func (s Shard) DeleteBlob(ctx context.Context, name string) error {
	return DeleteBlob(ctx, s.Backend, s.Blob(name))
}
