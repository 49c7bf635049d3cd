package sqlite

import (
	"context"
	"fmt"
	"math/rand/v2"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/persistence"
)

const noConflict = -1

func (s *store) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	return s.WriteThen(ctx, p, ops, func(*sqlitedb.Conn) error { return nil })
}

// WriteThen is Write with more statements in its transaction. They run only if
// the operations have no conflict.
func (s *store) WriteThen(ctx context.Context, p persistence.Partition, ops []persistence.Op, then func(*sqlitedb.Conn) error) ([]persistence.Version, error) {
	// A counter would cost a write of its own, and go back after a restore.
	stamp := rand.Int64()
	versions := make([]persistence.Version, len(ops))
	durability := sqlitedb.Volatile
	for i, op := range ops {
		if op.Action != persistence.Delete {
			versions[i] = versionOf(stamp)
		}
		if !op.Volatile {
			durability = sqlitedb.Durable
		}
	}
	var conflict int
	err := s.db.Write(ctx, durability, func(c *sqlitedb.Conn) (err error) {
		if conflict, err = applyAll(c, p, ops, stamp); err != nil || conflict != noConflict {
			return err
		}
		return then(c)
	})
	if err != nil {
		return nil, err
	}
	if conflict != noConflict {
		return nil, &persistence.ConflictError{Index: conflict}
	}
	return versions, nil
}

// applyAll learns of any conflict before it changes a row, and so needs no
// savepoint. The first operation is its own check.
func applyAll(c *sqlitedb.Conn, p persistence.Partition, ops []persistence.Op, stamp int64) (conflict int, err error) {
	for i := 1; i < len(ops); i++ {
		if ok, err := isAllowed(c, pathOf(p, ops[i].Key), ops[i]); err != nil || !ok {
			return i, err
		}
	}
	for i, op := range ops {
		switch changed, err := apply(c, pathOf(p, op.Key), op, stamp); {
		case err != nil:
			return i, err
		case changed == 0 && i == 0:
			return i, nil
		case changed == 0:
			return i, fmt.Errorf("one write has two operations on the row %q", op.Key)
		}
	}
	return noConflict, nil
}

func isAllowed(c *sqlitedb.Conn, path string, op persistence.Op) (bool, error) {
	if op.Action == persistence.Put {
		return true, nil
	}
	var stamp int64
	exists, err := c.One(`SELECT version FROM records WHERE path = ?`, []any{path}, &stamp)
	switch {
	case op.Action == persistence.Insert:
		return !exists, err
	case op.Action == persistence.Delete && op.Version == "":
		return exists, err
	default:
		return exists && stamp == stampOf(op.Version), err
	}
}

// apply changes no row if the operation's condition fails.
func apply(c *sqlitedb.Conn, path string, op persistence.Op, stamp int64) (changed int64, err error) {
	value := sqlitedb.Bytes(op.Value)
	switch op.Action {
	case persistence.Insert:
		return c.Exec(`INSERT OR IGNORE INTO records (path, version, value) VALUES (?, ?, ?)`, path, stamp, value)
	case persistence.Update:
		return c.Exec(`UPDATE OR FAIL records SET version = ?, value = ? WHERE path = ? AND version = ?`, stamp, value, path, stampOf(op.Version))
	case persistence.Put:
		return c.Exec(`INSERT OR FAIL INTO records (path, version, value) VALUES (?, ?, ?)
			ON CONFLICT (path) DO UPDATE SET version = excluded.version, value = excluded.value`, path, stamp, value)
	case persistence.Delete:
		if op.Version == "" {
			return c.Exec(`DELETE FROM records WHERE path = ?`, path)
		}
		return c.Exec(`DELETE FROM records WHERE path = ? AND version = ?`, path, stampOf(op.Version))
	default:
		return 0, fmt.Errorf("unknown action %d on the row %q", op.Action, op.Key)
	}
}
