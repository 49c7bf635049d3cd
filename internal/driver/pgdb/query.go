package pgdb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

const (
	// begin overrides a stricter default, under which callers would fail each other.
	begin = "BEGIN ISOLATION LEVEL READ COMMITTED"
	// callTime bounds a call to a server that has gone silent.
	callTime = 30 * time.Second
	// finishTime is how long a statement that has begun may outlast its context.
	finishTime = time.Second
)

var binary = []int16{pgtype.BinaryFormatCode}

// Into scans a row into the targets.
func Into(targets ...any) func(pgx.Rows) error {
	return func(row pgx.Rows) error { return row.Scan(targets...) }
}

// Query runs one statement in a transaction of its own, and calls each for every
// row. The rows hold only if Query returns nil. "{schema}" in the statement stands
// for the schema.
//
// A statement that has begun gets a moment to finish after its context has ended.
// Cutting it off would cost the connection, and leave the messages that it leased
// hidden with nobody to handle them.
func (db *database) Query(ctx context.Context, sql string, args []any, each func(pgx.Rows) error) error {
	if db.life.Err() != nil {
		return errClosed
	}
	call, cancel := context.WithTimeout(db.life, callTime)
	defer cancel()
	stop := context.AfterFunc(ctx, cancel)
	conn, err := db.pool.Acquire(call)
	stop()
	if err != nil {
		return cmp.Or(ctx.Err(), fmt.Errorf("getting a connection to PostgreSQL: %w", err))
	}
	defer conn.Release()
	if err := ctx.Err(); err != nil {
		return err
	}
	defer context.AfterFunc(ctx, func() { time.AfterFunc(finishTime, cancel) })()

	err = transact(call, conn.Conn(), strings.ReplaceAll(sql, "{schema}", `"`+db.schema+`"`), args, each)
	switch {
	case err == nil:
		return nil
	case hasCode(err, readOnlyTransaction):
		// After a failover, every connection may lead to the old primary.
		db.pool.Reset()
		db.dropListener()
	case !conn.Conn().IsClosed():
		_ = conn.Conn().PgConn().Exec(call, "ROLLBACK").Close() // if this fails, the pool drops the connection
	}
	return cmp.Or(ctx.Err(), err)
}

// transact names the type of each argument itself. pgx would ask the server for
// them in a round trip of its own, or else send bytes as text of twice the size.
func transact(ctx context.Context, conn *pgx.Conn, sql string, args []any, each func(pgx.Rows) error) (err error) {
	values, types := make([][]byte, len(args)), make([]uint32, len(args))
	for i, arg := range args {
		types[i] = typeOf(arg)
		if values[i], err = conn.TypeMap().Encode(types[i], pgtype.BinaryFormatCode, arg, []byte{}); err != nil {
			return err
		}
	}
	var batch pgconn.Batch
	batch.ExecParams(begin, nil, nil, nil, nil)
	batch.ExecParams(sql, values, types, binary, binary)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)
	results := conn.PgConn().ExecBatch(ctx, &batch)
	for results.NextResult() {
		rows := pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader())
		for err == nil && each != nil && rows.Next() {
			err = each(rows)
		}
		rows.Close()
	}
	return errors.Join(err, results.Close())
}

func typeOf(arg any) uint32 {
	switch arg.(type) {
	case bool:
		return pgtype.BoolOID
	case int32:
		return pgtype.Int4OID
	case int64:
		return pgtype.Int8OID
	case string:
		return pgtype.TextOID
	case []byte:
		return pgtype.ByteaOID
	case time.Time:
		return pgtype.TimestamptzOID
	case []bool:
		return pgtype.BoolArrayOID
	case []int32:
		return pgtype.Int4ArrayOID
	case []int64:
		return pgtype.Int8ArrayOID
	case []string:
		return pgtype.TextArrayOID
	case [][]byte:
		return pgtype.ByteaArrayOID
	case []time.Time:
		return pgtype.TimestamptzArrayOID
	}
	panic(fmt.Sprintf("pgdb: no PostgreSQL type is set for %T", arg))
}

// Micros rounds a duration up to the server's unit.
func Micros(d time.Duration) int64 {
	if d <= 0 {
		return 0
	}
	return int64((d-1)/time.Microsecond) + 1
}
