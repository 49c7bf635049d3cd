package sqlite

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
)

// sweepChunks is how many chunks one write removes, so that a huge blob does
// not stall other writes.
const sweepChunks = 16

// unlink removes a blob's name and leaves its content to the sweep.
func unlink(c *sqlitedb.Conn, k claimcheck.Key) error {
	var content int64
	found, err := c.One(`DELETE FROM blobs WHERE container = ? AND name = ? RETURNING content`, []any{k.Container, k.Name}, &content)
	if found && err == nil {
		_, err = c.Exec(`INSERT INTO loose_contents (content, discard_at) VALUES (?, 0)`, content)
	}
	return err
}

// condemn keeps a loose content from ever being continued or named.
func condemn(c *sqlitedb.Conn, content int64) error {
	_, err := c.Exec(`UPDATE loose_contents SET discard_at = 0 WHERE content = ?`, content)
	return err
}

// writeAndSweep makes a change, and then removes the contents that nothing
// needs any more. A small blob goes in the same transaction.
func (s *store) writeAndSweep(ctx context.Context, change func(*sqlitedb.Conn) error) error {
	var more bool
	step := func(c *sqlitedb.Conn) (err error) {
		more, err = sweep(c)
		return err
	}
	err := s.db.Write(ctx, sqlitedb.Durable, func(c *sqlitedb.Conn) error {
		if err := change(c); err != nil {
			return err
		}
		return step(c)
	})
	for err == nil && more {
		if s.db.Write(ctx, sqlitedb.Volatile, step) != nil {
			break // the change stands, and the next sweep goes on from here
		}
	}
	return err
}

// sweep removes some loose chunks, and tells whether there may be more.
func sweep(c *sqlitedb.Conn) (more bool, err error) {
	for budget := int64(sweepChunks); ; {
		var content int64
		found, err := c.One(`SELECT content FROM loose_contents WHERE discard_at < ? LIMIT 1`, []any{time.Now().UnixMicro()}, &content)
		if err != nil || !found {
			return false, err
		}
		removed, err := c.Exec(`DELETE FROM chunks WHERE rowid IN (SELECT rowid FROM chunks WHERE content = ? LIMIT +?)`, content, budget)
		if err != nil {
			return false, err
		}
		if budget -= removed; budget == 0 {
			return true, condemn(c, content)
		}
		if _, err := c.Exec(`DELETE FROM loose_contents WHERE content = ?`, content); err != nil {
			return false, err
		}
	}
}
