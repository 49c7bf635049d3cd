// Package postgres makes PostgreSQL a whole back end: queues, store and blobs.
// A blank import lets [backend.Open] and [backend.FromEnv] take postgres:// and
// postgresql:// URLs, with the parameters and PG* variables that pgx knows.
package postgres

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/claimcheck/postgres" // registers the blobs
	"github.com/sagabus/sagabus/internal/driver/pgdb"
	_ "github.com/sagabus/sagabus/persistence/postgres" // registers the store
	_ "github.com/sagabus/sagabus/transport/postgres"   // registers the queues
)

// Open opens a back end on a pool of yours, and creates or migrates its schema.
// Closing the back end leaves the pool open. A back end that receives also keeps
// one connection for notifications, which does not count against the pool's size.
func Open(ctx context.Context, pool *pgxpool.Pool, opts ...backend.Option) (*backend.Backend, error) {
	return OpenSchema(ctx, pool, "", opts...)
}

// OpenSchema is [Open] with another schema than "sagabus". In a URL, the parameter
// schema=NAME does the same.
func OpenSchema(ctx context.Context, pool *pgxpool.Pool, schema string, opts ...backend.Option) (*backend.Backend, error) {
	if pool == nil {
		return nil, errors.New("postgres.Open got a nil pool: pass one from pgxpool.New")
	}
	return backend.Open(pgdb.Lend(ctx, pool, schema), pgdb.LentURL, opts...)
}
