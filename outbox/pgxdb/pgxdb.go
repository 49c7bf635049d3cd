// Package pgxdb lets package outbox work with pgx's own pool and transactions.
package pgxdb

import (
	"context"
	"database/sql"
	"errors"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/outbox"
)

// New returns the database of a pool, which the caller closes.
func New(pool *pgxpool.Pool) outbox.Database[pgx.Tx] {
	source := userdb.Source[pgx.Tx]{Dialect: userdb.Postgres}
	if pool != nil {
		source.Pool = nativePool{conn{pool}, pool}
	}
	return *seam.Wrap[outbox.Database[pgx.Tx]](source)
}

type conn struct {
	on interface {
		Exec(context.Context, string, ...any) (pgconn.CommandTag, error)
		Query(context.Context, string, ...any) (pgx.Rows, error)
	}
}

func (c conn) Exec(ctx context.Context, statement string, args ...any) (int64, error) {
	tag, err := c.on.Exec(ctx, statement, args...)
	return tag.RowsAffected(), c.translate(err)
}

func (c conn) Query(ctx context.Context, statement string, args []any, each func(userdb.Row) error) error {
	rows, err := c.on.Query(ctx, statement, args...)
	if err != nil {
		return c.translate(err)
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

func (conn) translate(err error) error {
	if errors.Is(err, pgx.ErrTxClosed) {
		return errors.Join(err, sql.ErrTxDone)
	}
	return err
}

type nativePool struct {
	conn
	pool *pgxpool.Pool
}

func (p nativePool) In(tx pgx.Tx) userdb.Conn { return conn{tx} }
func (p nativePool) Size() int                { return int(p.pool.Stat().MaxConns()) }

func (p nativePool) Begin(ctx context.Context, level sql.IsolationLevel) (pgx.Tx, userdb.Transaction, error) {
	var options pgx.TxOptions
	if level != sql.LevelDefault {
		options.IsoLevel = pgx.TxIsoLevel(strings.ToLower(level.String()))
	}
	held, err := p.pool.Acquire(ctx)
	if err != nil {
		return nil, nil, err
	}
	// The connection is held apart from the transaction, so that a handler which ends
	// that cannot hand the connection to another while Abort may still close it.
	tx, err := held.Conn().BeginTx(ctx, options)
	if err != nil {
		held.Release()
		return nil, nil, err
	}
	return tx, transaction{conn{tx}, tx, held}, nil
}

type transaction struct {
	conn
	tx   pgx.Tx
	held *pgxpool.Conn
}

func (t transaction) Commit(ctx context.Context) error {
	defer t.held.Release()
	return t.translate(t.tx.Commit(ctx))
}

func (t transaction) Rollback(ctx context.Context) error {
	defer t.held.Release()
	return t.translate(t.tx.Rollback(ctx))
}

// Abort closes the socket, which is the one thing that is safe beside a running query.
func (t transaction) Abort() { _ = t.held.Conn().PgConn().Conn().Close() }
