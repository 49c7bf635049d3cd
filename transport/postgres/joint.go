package postgres

import (
	"context"
	"fmt"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Joins is false where a missing queue would refuse a send.
func (q *queues) Joins(s persistence.Store) bool {
	store, isPostgres := s.(interface{ IsSame(*pgdb.DB) bool })
	return isPostgres && store.IsSame(q.db) && q.mayCreate
}

func (q *queues) Commit(ctx context.Context, _ persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	acks := make([]pgdb.LeaseChange, len(j.Acks))
	for i, ack := range j.Acks {
		l, isOurs := ack.(*lease)
		if !isOurs {
			return nil, fmt.Errorf("a joint commit got a %T, which is no lease from PostgreSQL", ack)
		}
		acks[i] = pgdb.LeaseChange{Held: l.held, Action: pgdb.Ack}
	}
	outcome, err := q.db.Commit(ctx, pgdb.Change{Partition: j.Partition, Ops: j.Ops, Messages: j.Messages, Leases: acks})
	return outcome.Versions, err
}
