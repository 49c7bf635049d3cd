package ledger

import (
	"context"

	"github.com/sagabus/sagabus/persistence"
)

// RemoveUnder deletes the rows whose keys start with these parts. It ends only when it
// has listed none, so a row that is written meanwhile goes too.
func (s Shard) RemoveUnder(ctx context.Context, parts ...string) error {
	from, to := Under(parts...)
	for {
		records, err := s.list(ctx, from, to, persistence.MaxOps)
		if err != nil || len(records) == 0 {
			return err
		}
		deletions := make([]persistence.Op, len(records))
		for i, r := range records {
			deletions[i] = Record{Key: r.Key}.Delete()
		}
		if err := s.deleteRows(ctx, deletions); err != nil {
			return err
		}
	}
}
