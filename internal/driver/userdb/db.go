package userdb

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

// DB is a database whose tables are ready. Statements name those as {outbox}, {inbox},
// {state}, {parts} and {sessions}, and write each parameter as a question mark.
type DB struct {
	*Dialect
	pool  Conn
	begin func(context.Context) (Transaction, error)

	tables   *strings.Replacer
	rendered sync.Map
	// writer queues this process's writes where there can be only one. SQLite's own way
	// is to sleep and try again, which lets some writers starve.
	writer chan struct{}
}

// Open checks the tables, and makes them if they are missing. It runs no DDL otherwise.
func Open[Tx any](ctx context.Context, s Source[Tx]) (*DB, error) {
	db := &DB{Dialect: s.Dialect, pool: s.Pool, begin: func(ctx context.Context) (Transaction, error) {
		level := sql.LevelReadCommitted // whatever the database's default, so that we cause no conflicts
		if s.Dialect == SQLite {
			level = sql.LevelDefault
		}
		_, tx, err := s.Pool.Begin(ctx, level)
		return tx, err
	}}
	if db.HasOneWriter {
		db.writer = make(chan struct{}, 1)
	}
	var version int
	var err error
	tries := 0
	backoff.Policy{First: conflictPause, Longest: 20 * conflictPause}.Retry(ctx, func() (done bool) {
		if err = db.checkWaits(ctx, s.Pool.Size()); err == nil {
			version, err = db.prepare(ctx)
		}
		tries++
		return !IsConflict(err) || tries == 10
	})
	if err == nil && version > Version {
		err = fmt.Errorf("the outbox's tables have version %d and this build knows up to %d: upgrade Sagabus", version, Version)
	}
	return db, err
}

const conflictPause = 20 * time.Millisecond

// checkWaits refuses a pool in which the relay's writes would make the user's fail.
func (db *DB) checkWaits(ctx context.Context, size int) error {
	if !db.HasOneWriter {
		return nil
	}
	var timeout int
	if err := db.pool.Query(ctx, "PRAGMA busy_timeout", nil, Into(&timeout)); err != nil {
		return fmt.Errorf("the pool given to outbox.SQLite does not answer as SQLite: %w", err)
	}
	if timeout == 0 && size != 1 {
		return errors.New(`this SQLite pool does not wait for locks, so your writes would fail whenever the relay writes: ` +
			`add "?_pragma=busy_timeout(10000)&_txlock=immediate" to the file name, or call SetMaxOpenConns(1)`)
	}
	return nil
}

func (db *DB) prepare(ctx context.Context) (version int, err error) {
	if version, err = db.findVersion(ctx); err != nil || version > 0 {
		return version, err
	}
	err = db.transact(ctx, "", func(c Conn) error {
		for i, statement := range strings.Split(db.Script(), ";\n\n") {
			if _, err := c.Exec(ctx, statement); err != nil {
				return err
			}
			if i > 0 || db.Dialect != Postgres {
				continue
			}
			// The first statement waited for any other process that was making the tables.
			// Going on would then wait for every transaction that is using them.
			var isMade bool
			const query = "SELECT EXISTS (SELECT FROM pg_tables WHERE schemaname = current_schema() AND tablename = 'sagabus_outbox_state')"
			if err := c.Query(ctx, query, nil, Into(&isMade)); err != nil || isMade {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return 0, fmt.Errorf("the outbox's tables are missing and could not be made; as a role that may create tables, "+
			"run the SQL that `sagabus outbox-sql %s` prints: %w", db.Name, err)
	}
	if version, err = db.findVersion(ctx); err == nil && version == 0 {
		err = errors.New("the outbox's tables were made and cannot be found: let every connection of the pool reach the same database and schema")
	}
	return version, err
}

// findVersion returns zero for tables that are missing. It also notes where they are,
// since the user's transactions may look in another schema.
func (db *DB) findVersion(ctx context.Context) (version int, err error) {
	var found []string
	if err := db.pool.Query(ctx, db.findTables, nil, Collect(&found)); err != nil {
		return 0, fmt.Errorf("looking for the outbox's tables in a %s database: %w", db.Name, err)
	}
	if len(found) == 0 {
		return 0, nil
	}
	in := found[0]
	db.tables = strings.NewReplacer("{outbox}", in+"sagabus_outbox", "{inbox}", in+"sagabus_inbox", "{state}", in+"sagabus_outbox_state",
		"{parts}", in+"sagabus_outbox_parts", "{sessions}", in+"sagabus_outbox_sessions")
	if err = db.pool.Query(ctx, db.tables.Replace("SELECT value FROM {state} WHERE name = 'version'"), nil, Into(&version)); err != nil {
		err = fmt.Errorf("reading the outbox's tables, on which this role needs SELECT, INSERT, UPDATE and DELETE: %w", err)
	}
	return version, err
}

func (db *DB) render(statement string) string {
	if db.Dialect != Postgres {
		return db.tables.Replace(statement)
	}
	if known, isKnown := db.rendered.Load(statement); isKnown {
		return known.(string)
	}
	numbered := statement
	for n := 1; strings.Contains(numbered, "?"); n++ {
		numbered = strings.Replace(numbered, "?", "$"+strconv.Itoa(n), 1)
	}
	numbered = db.tables.Replace(numbered)
	db.rendered.Store(statement, numbered)
	return numbered
}

// On returns what runs our statements on a connection.
func (db *DB) On(c Conn) Conn { return rendering{db, c} }

// Direct returns what runs our statements outside any transaction.
func (db *DB) Direct() Conn { return db.On(db.pool) }

type rendering struct {
	db *DB
	on Conn
}

func (r rendering) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	return r.on.Exec(ctx, r.db.render(statement), args...)
}

func (r rendering) Query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	return r.on.Query(ctx, r.db.render(statement), args, each)
}

// Read runs a few short queries of our own.
func (db *DB) Read(ctx context.Context, step func(Conn) error) error {
	if db.tuning == "" {
		return step(db.Direct())
	}
	return db.transact(ctx, db.tuning, func(c Conn) error { return step(db.On(c)) })
}

// Query is Read for one query.
func (db *DB) Query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	return db.Read(ctx, func(c Conn) error { return c.Query(ctx, statement, args, each) })
}

// Write is Read for statements that change rows. Each may take effect without the rest.
func (db *DB) Write(ctx context.Context, step func(Conn) error) error {
	done, err := db.AwaitTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	return db.Read(ctx, step)
}

// Exec is Write for one statement.
func (db *DB) Exec(ctx context.Context, statement string, args ...any) (changed int64, err error) {
	err = db.Write(ctx, func(c Conn) (err error) {
		changed, err = c.Exec(ctx, statement, args...)
		return err
	})
	return changed, err
}

// Atomically is Write for statements that take effect together, and for good.
func (db *DB) Atomically(ctx context.Context, step func(Conn) error) error {
	done, err := db.AwaitTurn(ctx)
	if err != nil {
		return err
	}
	defer done()
	return db.transact(ctx, "", func(c Conn) error { return step(db.On(c)) })
}

func (db *DB) transact(ctx context.Context, first string, step func(Conn) error) error {
	tx, err := db.begin(ctx)
	if err != nil {
		return err
	}
	if first != "" {
		_, err = tx.Exec(ctx, first)
	}
	if err == nil {
		err = step(tx)
	}
	if err != nil {
		_ = tx.Rollback(ctx) // if it fails, the connection is gone and the server does it
		return err
	}
	return tx.Commit(ctx)
}

// AwaitTurn waits until nothing else of ours in this process is writing, if the
// database has only one writer. Done may be called more than once.
func (db *DB) AwaitTurn(ctx context.Context) (done func(), err error) {
	if db.writer == nil {
		return func() {}, nil
	}
	select {
	case db.writer <- struct{}{}:
		return sync.OnceFunc(func() { <-db.writer }), nil
	case <-ctx.Done():
		return nil, context.Cause(ctx)
	}
}
