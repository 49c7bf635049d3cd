// Package shopdb is the shop's own database, an SQLite file. Real services would each
// have theirs, on a server.
package shopdb

import (
	"context"
	"database/sql"
	"errors"
	"os"
	"path/filepath"
	"time"

	_ "modernc.org/sqlite" // the driver "sqlite"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/outbox"
)

const tables = `
CREATE TABLE IF NOT EXISTS orders (id TEXT PRIMARY KEY, item TEXT NOT NULL, cents INTEGER NOT NULL, placed_at TIMESTAMP NOT NULL);
CREATE TABLE IF NOT EXISTS ledger (order_id TEXT NOT NULL, cents INTEGER NOT NULL);
CREATE INDEX IF NOT EXISTS ledger_by_order ON ledger (order_id)`

// DB is the database with its outbox.
type DB struct {
	*sql.DB
	Outbox *outbox.Outbox[*sql.Tx]
}

// Open opens the file shop.db in a folder, and makes both if they are missing.
func Open(ctx context.Context, b *backend.Backend, folder string) (*DB, error) {
	if err := os.MkdirAll(folder, 0o700); err != nil {
		return nil, err
	}
	db, err := sql.Open("sqlite", filepath.Join(folder, "shop.db")+"?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_txlock=immediate")
	if err != nil {
		return nil, err
	}
	return On(ctx, b, db)
}

// On makes the tables in a pool that is open, which Close closes.
func On(ctx context.Context, b *backend.Backend, db *sql.DB) (*DB, error) {
	o, err := outbox.Open(ctx, b, outbox.SQLite(db), outbox.WithSource("shop"))
	if err != nil {
		return nil, errors.Join(err, db.Close())
	}
	shop := &DB{DB: db, Outbox: o}
	if _, err := db.ExecContext(ctx, tables); err != nil {
		return nil, errors.Join(err, shop.Close())
	}
	return shop, nil
}

// Close sends what was committed, and closes the database.
func (db *DB) Close() error { return errors.Join(db.Outbox.Close(), db.DB.Close()) }

// Place commits an order's row together with the message that starts its saga. An id
// that is already there changes nothing, so a second click places no second order.
func (db *DB) Place(ctx context.Context, o order.Place) error {
	tx, err := db.BeginTx(ctx, nil)
	if err != nil {
		return err
	}
	defer func() { _ = tx.Rollback() }() // after the commit it does nothing
	result, err := tx.ExecContext(ctx, "INSERT INTO orders VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING", o.OrderID, o.Item, o.Cents, time.Now().UTC())
	if err != nil {
		return err
	}
	if inserted, err := result.RowsAffected(); err != nil || inserted == 0 {
		return err
	}
	if err := db.Outbox.Send(ctx, tx, o, order.Service); err != nil {
		return err
	}
	return tx.Commit()
}

// Order is a row of the table orders.
type Order struct {
	ID, Item string
	Cents    int
	PlacedAt time.Time
}

// Latest returns up to n orders, newest first.
func (db *DB) Latest(ctx context.Context, n int) (orders []Order, err error) {
	rows, err := db.QueryContext(ctx, "SELECT id, item, cents, placed_at FROM orders ORDER BY rowid DESC LIMIT ?", n)
	if err != nil {
		return nil, err
	}
	defer rows.Close()
	for rows.Next() {
		var o Order
		if err := rows.Scan(&o.ID, &o.Item, &o.Cents, &o.PlacedAt); err != nil {
			return nil, err
		}
		orders = append(orders, o)
	}
	return orders, rows.Err()
}

// Booked returns the sum of an order's entries in the ledger.
func (db *DB) Booked(ctx context.Context, orderID string) (cents int, err error) {
	err = db.QueryRowContext(ctx, "SELECT coalesce(sum(cents), 0) FROM ledger WHERE order_id = ?", orderID).Scan(&cents)
	return cents, err
}
