// Package pgdb is the database that the three PostgreSQL drivers share: its
// pool, its schema, the group commit and the wake-ups.
//
// Nothing but the listener relies on a session. Each call is one transaction in
// one round trip, with no prepared statement, so it works through a pooler in
// transaction mode, whatever the pool's own settings are.
package pgdb

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"sync"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

var errClosed = errors.New("the PostgreSQL back end is closed")

// DB is one driver's handle on a database. It is safe for concurrent use.
type DB struct {
	*database
	release func()
}

// database is shared by the drivers that were opened alike, so that they need
// one pool and can commit together.
type database struct {
	identity
	pool *pgxpool.Pool
	life context.Context
	end  context.CancelFunc
	// handles is guarded by the mutex of opened.
	handles int

	durable, volatile lane[*Change]
	reads             lane[*read]
	wakeUps
}

// identity has the server apart from the URL, since PG* variables may name it.
type identity struct {
	url, server, schema string
	tls                 *tls.Config
	lent                *pgxpool.Pool
}

var opened = struct {
	sync.Mutex
	databases map[identity]*database
}{databases: map[identity]*database{}}

// LentURL stands for the pool that [Lend] put in the context.
const LentURL = "postgres://your-pool"

type lentKey struct{}

type loan struct {
	pool   *pgxpool.Pool
	schema string
}

// Lend returns a context under which [LentURL] opens on a pool that stays open.
func Lend(ctx context.Context, pool *pgxpool.Pool, schema string) context.Context {
	return context.WithValue(ctx, lentKey{}, loan{pool, schema})
}

// Open connects, and creates or migrates the schema unless the settings forbid it.
func Open(ctx context.Context, url string, s drivers.Settings) (*DB, error) {
	fresh, err := connect(ctx, url, s)
	if err != nil {
		return nil, err
	}
	opened.Lock()
	shared := opened.databases[fresh.identity]
	if shared == nil {
		shared, opened.databases[fresh.identity] = fresh, fresh
	}
	shared.handles++
	opened.Unlock()
	if shared != fresh {
		fresh.close()
	}
	db := &DB{shared, sync.OnceFunc(shared.release)}
	if _, err := db.prepare(ctx, !s.NoCreate); err != nil {
		db.release()
		return nil, err
	}
	return db, nil
}

// connect does no I/O: the pool connects at its first use.
func connect(ctx context.Context, url string, s drivers.Settings) (_ *database, err error) {
	db := &database{}
	if l, isLent := ctx.Value(lentKey{}).(loan); isLent && url == LentURL {
		db.pool, db.lent = l.pool, l.pool
		if db.schema, err = schemaName(l.schema); err != nil {
			return nil, err
		}
	} else {
		config, schema, err := parseURL(url, s)
		if err != nil {
			return nil, err
		}
		c := config.ConnConfig
		db.identity = identity{url: url, server: fmt.Sprintf("%q %d %q %q", c.Host, c.Port, c.Database, c.User), schema: schema, tls: s.TLS}
		if db.pool, err = pgxpool.NewWithConfig(context.WithoutCancel(ctx), config); err != nil {
			return nil, err
		}
	}
	db.life, db.end = context.WithCancel(context.Background())
	db.durable.flush = func(changes []*Change) error { return db.apply(changes, true) }
	db.volatile.flush = func(changes []*Change) error { return db.apply(changes, false) }
	db.reads.flush = db.get
	db.init()
	return db, nil
}

func (db *database) release() {
	opened.Lock()
	db.handles--
	isLast := db.handles == 0
	if isLast {
		delete(opened.databases, db.identity)
	}
	opened.Unlock()
	if isLast {
		db.close()
	}
}

func (db *database) close() {
	db.finishNotifying()
	db.end()
	db.finishListening()
	if db.lent == nil {
		db.pool.Close()
	}
}

// Close gives up the handle, and with the last one the connections. Closing again
// does nothing.
func (db *DB) Close() error {
	db.release()
	return nil
}

// IsSame reports whether two handles can commit together.
func (db *DB) IsSame(other *DB) bool { return db.database == other.database }
