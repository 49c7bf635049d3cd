// Package postgres keeps rows in PostgreSQL. It registers the URL schemes
// "postgres" and "postgresql". Package backend/postgres imports it together with
// the queues and the blobs.
package postgres

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/persistence"
)

func init() {
	for _, scheme := range pgdb.Schemes {
		persistence.Register(scheme, Open)
	}
}

// Open connects to the database at a URL, and creates or migrates the schema
// unless the settings forbid creating. It refuses the schema of a newer Sagabus.
func Open(ctx context.Context, url string, s persistence.Settings) (persistence.Store, error) {
	db, err := pgdb.Open(ctx, url, s)
	if err != nil {
		return nil, err
	}
	return store{db}, nil
}

type store struct{ *pgdb.DB }

func (s store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	isDurable := slices.ContainsFunc(ops, func(op persistence.Op) bool { return !op.Volatile })
	outcome, err := s.Commit(ctx, pgdb.Change{Partition: p, Ops: ops, Volatile: !isDurable})
	return outcome.Versions, err
}

// IsDistributed is false, since one server holds all partitions in one index.
func (store) IsDistributed() bool { return false }
