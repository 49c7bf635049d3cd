package sqlite

import (
	"context"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

// delayedPage bounds the bodies in memory.
const delayedPage = 64

func (q *queues) Survey(ctx context.Context, queue string) (b transport.Backlog, err error) {
	if err := q.require(ctx, queue); err != nil {
		return b, err
	}
	now, oldest := time.Now().UnixMicro(), int64(0)
	err = q.db.Read(ctx, func(c *sqlitedb.Conn) error {
		// Apart, so that a long backlog is counted from the index alone.
		_, err := c.One(`SELECT count(*), coalesce(min(visible_at), ?) FROM messages WHERE `+inQueue+` AND visible_at <= ?`,
			[]any{now, queue, now}, &b.Due, &oldest)
		if err == nil {
			_, err = c.One(`SELECT count(*) FILTER (WHERE receipt = ?), count(*) FILTER (WHERE receipt <> ?) FROM messages WHERE `+inQueue+` AND visible_at > ?`,
				[]any{noReceipt, noReceipt, queue, now}, &b.Scheduled, &b.Leased)
		}
		return err
	})
	b.OldestDue = time.Duration(now-oldest) * time.Microsecond
	return b, err
}

// delayedRow is what tells a waiting message from any later one with its row id.
type delayedRow struct{ id, visibleAt, enqueuedAt int64 }

func (q *queues) Delayed(ctx context.Context, queue string) iter.Seq2[transport.Delayed, error] {
	const selectPage = `SELECT id, visible_at, enqueued_at, body FROM messages
		WHERE ` + inQueue + ` AND (visible_at, id) > (?, ?) AND receipt = ? ORDER BY visible_at, id LIMIT +?`
	return func(yield func(transport.Delayed, error) bool) {
		for last := (delayedRow{id: math.MaxInt64, visibleAt: time.Now().UnixMicro()}); ; {
			var page []transport.Delayed
			err := q.db.Read(ctx, func(c *sqlitedb.Conn) error {
				var body []byte
				return c.Each(selectPage, []any{queue, last.visibleAt, last.id, noReceipt, delayedPage}, []any{&last.id, &last.visibleAt, &last.enqueuedAt, &body}, func() {
					row := last
					page = append(page, transport.Delayed{Body: body, Take: func(ctx context.Context, length time.Duration) (transport.Lease, error) {
						return row.take(ctx, &receiver{db: q.db, queue: queue, lease: length})
					}})
				})
			})
			if err != nil {
				yield(transport.Delayed{}, err)
				return
			}
			for _, d := range page {
				if !yield(d, nil) {
					return
				}
			}
			if len(page) < delayedPage {
				return
			}
		}
	}
}

func (row delayedRow) take(ctx context.Context, r *receiver) (transport.Lease, error) {
	l := &lease{from: r, id: row.id, receipt: rand.Int64()}
	return l, l.change(ctx, sqlitedb.Volatile, func(c *sqlitedb.Conn) (int64, error) {
		return c.Exec(`UPDATE OR FAIL messages SET visible_at = ?, receipt = ?, deliveries = deliveries + 1`+held+` AND visible_at = ? AND enqueued_at = ?`,
			visibleAt(time.Now(), r.lease), l.receipt, row.id, noReceipt, row.visibleAt, row.enqueuedAt)
	})
}

// File is for erasing what deleted messages have left in the file.
func (q *queues) File() drivers.File { return q.db }
