package sqlite

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

type lease struct {
	from        *receiver
	id, receipt int64
}

// held selects the message of a lease.
const held = ` WHERE id = ? AND receipt = ?`

// change runs a statement that touches no row once the lease is lost.
func (l *lease) change(ctx context.Context, d sqlitedb.Durability, statement func(*sqlitedb.Conn) (int64, error)) error {
	var changed int64
	err := l.from.db.Write(ctx, d, func(c *sqlitedb.Conn) (err error) {
		changed, err = statement(c)
		return err
	})
	if err == nil && changed == 0 {
		return transport.ErrLeaseLost
	}
	return err
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	var now time.Time
	err := l.change(ctx, sqlitedb.Volatile, func(c *sqlitedb.Conn) (int64, error) {
		now = time.Now()
		return c.Exec(`UPDATE OR FAIL messages SET visible_at = ?`+held, visibleAt(now, l.from.lease), l.id, l.receipt)
	})
	if err != nil {
		return time.Time{}, err
	}
	return now.Add(l.from.lease), nil
}

func (l *lease) Ack(ctx context.Context) error {
	return l.change(ctx, sqlitedb.Volatile, l.remove)
}

func (l *lease) remove(c *sqlitedb.Conn) (int64, error) {
	return c.Exec(`DELETE FROM messages`+held, l.id, l.receipt)
}

func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if err := checkSize(body); err != nil {
		return err
	}
	// A new body is as good as a send. A nil one is bound as NULL.
	err := l.change(ctx, sqlitedb.Durability(body != nil), func(c *sqlitedb.Conn) (int64, error) {
		return c.Exec(`UPDATE OR FAIL messages SET visible_at = ?, receipt = ?, body = coalesce(?, body)`+held,
			visibleAt(time.Now(), delay), noReceipt, body, l.id, l.receipt)
	})
	if err == nil {
		l.from.db.Bells().Ring(l.from.queue, delay)
	}
	return err
}
