package ledger

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// loneStore is not distributed, and notes whether writes overlapped.
type loneStore struct {
	persistence.Store
	writing    atomic.Int64
	overlapped atomic.Bool
	// conflicts is how many of the next writes find their first row changed.
	conflicts atomic.Int64
}

func (*loneStore) IsDistributed() bool { return false }

func (s *loneStore) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	if s.writing.Add(1) > 1 {
		s.overlapped.Store(true)
	}
	defer s.writing.Add(-1)
	time.Sleep(time.Millisecond)
	if s.conflicts.Add(-1) >= 0 {
		return nil, &persistence.ConflictError{}
	}
	return s.Store.Write(ctx, p, ops)
}

func TestALoneShardIsPurgedSideBySideAfterItsResends(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		must := func(err error) {
			t.Helper()
			if err != nil {
				t.Fatal(err)
			}
		}
		ctx, b, store := t.Context(), storage.New(), &loneStore{Store: memory.NewStore()}
		b.Store, b.Blobs = store, memory.NewBlobs()
		shards := All(b, "orders")
		if len(shards) != 1 {
			t.Fatalf("got %d shards", len(shards))
		}
		shard := shards[0]
		expire := func(e Expiry, rows ...persistence.Op) {
			_, err := shard.Write(ctx, append(rows, shard.Expire(time.Now(), e))...)
			must(err)
		}
		must(b.Upload(ctx, "sends", []byte("{}")))
		expire(Expiry{Outbox: "mark"})
		expire(Expiry{Blobs: []string{"sends"}})
		for i := range 250 {
			key := strconv.Itoa(i)
			expire(Expiry{Rows: []string{key}}, Record{Key: key}.Save())
		}

		resends := 0
		must(shard.Purge(ctx, Purge{Cutoff: time.Now(), Resend: func(ctx context.Context, _ Shard, _ string) error {
			resends++
			synctest.Wait() // whatever else the purge has begun gets ahead
			_, err := b.Download(ctx, "sends", 0)
			return err
		}}))
		left, err := shard.List(ctx, "-", "~", 10)
		must(err)
		_, blobErr := b.Download(ctx, "sends", 0)
		if resends != 1 || len(left) > 0 || !errors.Is(blobErr, claimcheck.ErrNotFound) || !store.overlapped.Load() {
			t.Errorf("resends: %d; rows left: %v; the blob: %v; writes overlapped: %t", resends, left, blobErr, store.overlapped.Load())
		}
	})
}

func TestARowInUseHoldsUpOnlyItsOwnWrite(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		b, store := storage.New(), &loneStore{Store: memory.NewStore()}
		b.Store = store
		shard := For(b, "orders", "")
		for range 250 {
			if _, err := shard.Write(t.Context(), shard.Expire(time.Now(), Expiry{})); err != nil {
				t.Fatal(err)
			}
		}
		store.conflicts.Store(1)
		outcome := shard.Purge(t.Context(), Purge{Cutoff: time.Now()})
		left, err := shard.List(t.Context(), "-", "~", 250)
		if err != nil || !errors.Is(outcome, ErrBusy) || len(left) != persistence.MaxOps {
			t.Errorf("the purge returned %v and left %d rows (%v)", outcome, len(left), err)
		}
	})
}
