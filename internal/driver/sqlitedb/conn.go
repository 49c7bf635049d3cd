package sqlitedb

import (
	"context"
	"database/sql/driver"
	"errors"
	"fmt"
	"io"

	"modernc.org/sqlite"
	sqlite3 "modernc.org/sqlite/lib"
)

// Conn is a connection that prepares each statement once. Statements take no
// context: all are short, and interrupting one would end its whole group. It
// calls the driver itself, since database/sql would add a sixth to the writer's
// work. Arguments and columns are int, int64, string or []byte.
type Conn struct {
	conn       driver.Conn
	statements map[string]statement
	args       []driver.NamedValue
}

type statement interface {
	io.Closer
	driver.StmtExecContext
	driver.StmtQueryContext
}

func connect(path string, pragmas ...string) (*Conn, error) {
	conn, err := new(sqlite.Driver).Open(dataSource(path, pragmas...))
	if err != nil {
		return nil, err
	}
	return &Conn{conn: conn, statements: map[string]statement{}}, nil
}

// prepare also fills c.args, which the caller clears so that no body is kept.
func (c *Conn) prepare(query string, args []any) (statement, error) {
	if c.statements[query] == nil {
		prepared, err := c.conn.Prepare(query)
		if err != nil {
			return nil, err
		}
		c.statements[query] = prepared.(statement)
	}
	c.args = c.args[:0]
	for i, arg := range args {
		if number, isInt := arg.(int); isInt {
			arg = int64(number)
		}
		c.args = append(c.args, driver.NamedValue{Ordinal: i + 1, Value: arg})
	}
	return c.statements[query], nil
}

// Exec runs a statement and returns how many rows it changed.
func (c *Conn) Exec(query string, args ...any) (int64, error) {
	statement, err := c.prepare(query, args)
	if err != nil {
		return 0, err
	}
	defer clear(c.args)
	result, err := statement.ExecContext(context.Background(), c.args)
	if err != nil {
		return 0, err
	}
	return result.RowsAffected()
}

// Each runs a query. It scans each row into columns and then calls row.
func (c *Conn) Each(query string, args, columns []any, row func()) (err error) {
	statement, err := c.prepare(query, args)
	if err != nil {
		return err
	}
	rows, err := statement.QueryContext(context.Background(), c.args)
	if clear(c.args); err != nil {
		return err
	}
	defer func() { err = errors.Join(err, rows.Close()) }()
	for values := make([]driver.Value, len(columns)); ; row() {
		if err := rows.Next(values); errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		for i, value := range values {
			if !scan(value, columns[i]) {
				return fmt.Errorf("the column %s holds a %T; only Sagabus may write to this file", rows.Columns()[i], value)
			}
		}
	}
}

func scan(value driver.Value, column any) (fits bool) {
	switch column := column.(type) {
	case *int64:
		*column, fits = value.(int64)
	case *int:
		var number int64
		number, fits = value.(int64)
		*column = int(number)
	case *string:
		*column, fits = value.(string)
	case *[]byte:
		// A row that was mended by hand is likely to hold text.
		if text, isText := value.(string); isText {
			value = []byte(text)
		}
		*column, fits = value.([]byte)
	}
	return fits
}

// One runs a query for at most one row, and tells whether there was one.
func (c *Conn) One(query string, args []any, columns ...any) (found bool, err error) {
	err = c.Each(query, args, columns, func() { found = true })
	return found, err
}

// script runs statements without keeping them. Pragmas need that, because
// they act when they are prepared.
func (c *Conn) script(statements string) error {
	return c.scriptContext(context.Background(), statements)
}

func (c *Conn) scriptContext(ctx context.Context, statements string) error {
	_, err := c.conn.(driver.ExecerContext).ExecContext(ctx, statements, nil)
	return err
}

func (c *Conn) close() error {
	var err error
	for _, statement := range c.statements {
		err = errors.Join(err, statement.Close())
	}
	return errors.Join(err, c.conn.Close())
}

// Bytes returns b as an argument that is never NULL.
func Bytes(b []byte) []byte {
	if b == nil {
		return []byte{}
	}
	return b
}

func hasCode(err error, code int) bool {
	cause, ok := errors.AsType[*sqlite.Error](err)
	return ok && cause.Code()&0xff == code
}

func isBusy(err error) bool { return hasCode(err, sqlite3.SQLITE_BUSY) }
