package ledger

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// countedStore counts the rows that it lists, and fails once they pass a limit.
type countedStore struct {
	persistence.Store
	listed atomic.Int64
	limit  int64
}

var errListed = errors.New("too many rows were listed")

func (s *countedStore) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	rows, err := s.Store.List(ctx, p, from, to, limit)
	if s.listed.Add(int64(len(rows))) > s.limit {
		return nil, errListed
	}
	return rows, err
}

func TestAScanYieldsEachRowOnceInOrderOrFails(t *testing.T) {
	const rows = 500
	b, store := storage.New(), &countedStore{Store: memory.NewStore()}
	b.Store = store
	var want []string
	for i := range rows {
		want = append(want, fmt.Sprintf("k:%03d", i))
		if _, err := For(b, "service", want[i]).Write(t.Context(), Record{Key: want[i]}.Overwrite()); err != nil {
			t.Fatal(err)
		}
	}
	scan := func(pageSize int, limit int64) (keys []string, err error) {
		store.listed.Store(0)
		store.limit = limit
		for row, err := range Scan(t.Context(), All(b, "service"), "k:", "k;", pageSize) {
			if err != nil {
				return keys, err
			}
			if row.Shard.Number != For(b, "service", row.Key).Number {
				t.Errorf("%s came with the wrong shard", row.Key)
			}
			keys = append(keys, row.Key)
		}
		return keys, nil
	}
	for _, pageSize := range []int{1, 2, 7, 31, rows} {
		if got, err := scan(pageSize, rows); err != nil || !slices.Equal(got, want) {
			t.Errorf("pages of %d gave %d rows and %v", pageSize, len(got), err)
		}
		if got, err := scan(pageSize, rows/2); !errors.Is(err, errListed) || !slices.Equal(got, want[:len(got)]) {
			t.Errorf("a failing scan in pages of %d gave %v and %v", pageSize, got, err)
		}
	}
}
