package history

import (
	"context"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// storedSettings are those of the process that last began to write.
type storedSettings struct {
	MaxSize int64 `json:"maxSize"`
}

// usage is the size of some records of a shard, the last of which expires at that time.
type usage struct {
	Bytes     int64     `json:"bytes"`
	ExpiresAt time.Time `json:"expiresAt"`
}

type usageRow struct {
	usage
	ledger.Listed
}

// Sweep deletes the records whose retention has ended and, while the history is
// over its size, those next in line. It reads no record. Every service calls it,
// so the history also goes once nobody writes it. Where there never was one, it
// costs one read.
func Sweep(ctx context.Context, b *storage.Backend) error {
	if !b.HasStore() {
		return nil
	}
	shards := ledger.All(b, owner)
	stored, err := shards[0].Load(ctx, settingsKey())
	if err != nil || !stored.Exists() {
		return err
	}
	var settings storedSettings
	if err := stored.Decode(&settings); err != nil {
		return err
	}
	usages, err := readUsage(ctx, shards)
	if err != nil {
		return err
	}
	cutoff := cutoffFor(usages, settings.MaxSize)
	var purges errgroup.Group
	purges.SetLimit(4)
	for _, shard := range shards {
		purges.Go(func() error { return purge(ctx, shard, usages, cutoff) })
	}
	return purges.Wait()
}

func readUsage(ctx context.Context, shards []ledger.Shard) (usages []usageRow, err error) {
	from, to := ledger.Under(ledger.History, usageRows)
	for row, err := range ledger.Scan(ctx, shards, from, to, ledger.PageSize) {
		u := usageRow{Listed: row}
		if err == nil {
			err = row.Decode(&u.usage)
		}
		if err != nil {
			return nil, err
		}
		usages = append(usages, u)
	}
	return usages, nil
}

// cutoffFor returns the earliest time past which the records fit the size.
func cutoffFor(usages []usageRow, maxSize int64) time.Time {
	slices.SortFunc(usages, func(a, b usageRow) int { return b.ExpiresAt.Compare(a.ExpiresAt) })
	now := time.Now().Truncate(time.Microsecond) // as fine as an expiry's key
	for _, u := range usages {
		if maxSize -= u.Bytes; maxSize < 0 && !u.ExpiresAt.Before(now) {
			return u.ExpiresAt.Truncate(time.Microsecond).Add(time.Microsecond)
		}
	}
	return now
}

func purge(ctx context.Context, shard ledger.Shard, usages []usageRow, cutoff time.Time) error {
	isDue := func(u usageRow) bool { return u.Shard.Number == shard.Number && u.ExpiresAt.Before(cutoff) }
	if err := shard.Purge(ctx, ledger.Purge{Cutoff: cutoff}); err != nil {
		return err
	}
	for _, u := range usages {
		if !isDue(u) {
			continue
		}
		// A conflict is another sweep, or a writer that has added to the row.
		if _, err := shard.Write(ctx, u.Delete()); err != nil && !storage.IsConflict(err) {
			return err
		}
	}
	return nil
}
