// Package userdb reaches the user's own SQL database through a pool that the user
// opened. It knows three dialects and imports no driver.
package userdb

import (
	"context"
	"database/sql"
)

// Conn runs statements, in a transaction or outside one.
type Conn interface {
	// Exec returns how many rows the statement changed.
	Exec(ctx context.Context, statement string, args ...any) (int64, error)
	// Query calls each for every row.
	Query(ctx context.Context, statement string, args []any, each func(Row) error) error
}

// Row is the current row of a result.
type Row interface{ Scan(into ...any) error }

// Into scans a result that has one row or none.
func Into(targets ...any) func(Row) error {
	return func(r Row) error { return r.Scan(targets...) }
}

// Collect appends the only column of each row to a list.
func Collect[T any](list *[]T) func(Row) error {
	return func(r Row) error {
		var value T
		err := r.Scan(&value)
		*list = append(*list, value)
		return err
	}
}

// Transaction is one that Sagabus began.
type Transaction interface {
	Conn
	Commit(ctx context.Context) error
	// Rollback returns sql.ErrTxDone if the transaction had ended.
	Rollback(ctx context.Context) error
	// Abort makes the server roll back while another goroutine may still be using the
	// transaction. Rollback must follow once that has stopped.
	Abort()
}

// Pool is a pool of connections whose transactions the user knows as Tx.
type Pool[Tx any] interface {
	Conn
	Begin(ctx context.Context, level sql.IsolationLevel) (Tx, Transaction, error)
	// In returns what runs statements in one of the user's transactions.
	In(tx Tx) Conn
	// Size is the most connections that may be open, or zero for any number.
	Size() int
}

// Source is a pool with its dialect. The pool is nil if the user passed none.
type Source[Tx any] struct {
	Pool    Pool[Tx]
	Dialect *Dialect
}

// Standard returns the source for a pool of database/sql.
func Standard(db *sql.DB, d *Dialect) Source[*sql.Tx] {
	if db == nil {
		return Source[*sql.Tx]{Dialect: d}
	}
	return Source[*sql.Tx]{Pool: standardPool{standardConn{db}, db}, Dialect: d}
}

type standardConn struct {
	on interface {
		ExecContext(context.Context, string, ...any) (sql.Result, error)
		QueryContext(context.Context, string, ...any) (*sql.Rows, error)
	}
}

func (c standardConn) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	result, err := c.on.ExecContext(ctx, statement, args...)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

func (c standardConn) Query(ctx context.Context, statement string, args []any, each func(Row) error) error {
	rows, err := c.on.QueryContext(ctx, statement, args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

type standardPool struct {
	standardConn
	db *sql.DB
}

func (p standardPool) In(tx *sql.Tx) Conn { return standardConn{tx} }
func (p standardPool) Size() int          { return p.db.Stats().MaxOpenConnections }

func (p standardPool) Begin(ctx context.Context, level sql.IsolationLevel) (*sql.Tx, Transaction, error) {
	ctx, abort := context.WithCancel(ctx)
	tx, err := p.db.BeginTx(ctx, &sql.TxOptions{Isolation: level})
	if err != nil {
		abort()
		return nil, nil, err
	}
	return tx, standardTransaction{standardConn{tx}, tx, abort}, nil
}

type standardTransaction struct {
	standardConn
	tx    *sql.Tx
	abort context.CancelFunc
}

func (t standardTransaction) Abort() { t.abort() }

func (t standardTransaction) Commit(context.Context) error {
	defer t.abort()
	return t.tx.Commit()
}

func (t standardTransaction) Rollback(context.Context) error {
	defer t.abort()
	return t.tx.Rollback()
}
