package ledger

import (
	"context"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/storage"
)

// Merged reads the first limit rows with from <= key < to out of all the shards
// of an owner, in key order.
func Merged(ctx context.Context, b *storage.Backend, owner, from, to string, limit int) ([]Record, error) {
	shards := All(b, owner)
	found := make([][]Record, len(shards))
	lists, ctx := errgroup.WithContext(ctx)
	for i, shard := range shards {
		lists.Go(func() (err error) {
			found[i], err = shard.List(ctx, from, to, limit)
			return err
		})
	}
	if err := lists.Wait(); err != nil {
		return nil, err
	}
	records := slices.Concat(found...)
	slices.SortFunc(records, func(a, b Record) int { return strings.Compare(a.Key, b.Key) })
	return records[:min(limit, len(records))], nil
}
