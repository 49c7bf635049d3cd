// Package sqlitedb is the SQLite file under the three embedded drivers. All
// users of a file in one process share a group-committing writer and a few
// read connections.
package sqlitedb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync/atomic"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/wake"
)

// ErrClosed reports a call after Close.
var ErrClosed = errors.New("the SQLite back end is closed")

// DB is one user's hold on a database file.
type DB struct {
	file   *file
	closed atomic.Bool
}

// Open opens the file that a URL names, and creates it and its folders if they
// are missing. It refuses a file that is not a Sagabus database of a known
// version, and leaves that file as it is.
func Open(ctx context.Context, url string) (*DB, error) {
	path, err := Path(url)
	if err != nil {
		return nil, err
	}
	if drivers.IsOnlyLooking(ctx) {
		if info, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) || err == nil && info.Size() == 0 {
			return nil, fmt.Errorf("%q: %w", path, drivers.ErrNotSetUp)
		}
	}
	f, err := acquire(ctx, path)
	if err != nil {
		return nil, fmt.Errorf("open %q: %w", path, err)
	}
	return &DB{file: f}, nil
}

// Bells connects this process's senders and receivers on the file.
func (db *DB) Bells() *wake.Hub { return &db.file.bells }

// IsSameFile reports whether the other's writes share this one's transactions.
func (db *DB) IsSameFile(other *DB) bool { return db.file == other.file }

// IsClosed reports whether this hold was given up.
func (db *DB) IsClosed() bool { return db.closed.Load() }

// Read lends a read-only connection. It takes no write lock, and each of its
// statements sees all that was committed before.
func (db *DB) Read(ctx context.Context, read func(*Conn) error) error {
	if err := db.check(ctx); err != nil {
		return err
	}
	c, err := db.file.readers.take(ctx)
	if err != nil {
		return err
	}
	defer db.file.readers.put(c)
	return db.explain(read(c))
}

// Durability says what a write must outlive.
type Durability bool

const (
	// Durable writes are flushed to disk before they return.
	Durable Durability = true
	// Volatile writes outlive the process, but a power cut may undo them.
	Volatile Durability = false
)

// Write runs apply in a transaction that it shares with concurrent writes, and
// returns after the commit. If apply fails, the transaction is undone and each
// of its writes is tried alone. So apply must be repeatable, and should report
// expected outcomes, such as a conflict, without an error and without having
// changed anything. A write that returns its context's error changed nothing.
func (db *DB) Write(ctx context.Context, d Durability, apply func(*Conn) error) error {
	if err := db.check(ctx); err != nil {
		return err
	}
	return db.explain(db.file.writer.submit(&request{ctx, d, apply, make(chan error, 1)}))
}

func (db *DB) check(ctx context.Context) error {
	if db.closed.Load() {
		return ErrClosed
	}
	return ctx.Err()
}

func (db *DB) explain(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("database %q: %w", db.file.path, err)
}

// Close gives up the hold; the last one closes the file. Closing again does
// nothing.
func (db *DB) Close() error {
	if db.closed.Swap(true) {
		return nil
	}
	return db.explain(db.file.release())
}
