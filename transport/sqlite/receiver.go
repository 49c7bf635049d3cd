package sqlite

import (
	"context"
	"math"
	"math/rand/v2"
	"time"

	"github.com/sagabus/sagabus/internal/sqlitedb"
	"github.com/sagabus/sagabus/internal/wake"
	"github.com/sagabus/sagabus/transport"
)

// Only polling finds what another process sent. A poll is one indexed read.
const (
	shortestPoll = time.Millisecond
	longestPoll  = 25 * time.Millisecond
)

type receiver struct {
	db    *sqlitedb.DB
	queue string
	lease time.Duration
	bell  *wake.Bell
	poll  time.Duration
	// expectsMore spares the look before a take, after a full batch or a ring.
	expectsMore bool
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	for start := time.Now(); ; {
		due, err := r.untilDue(ctx)
		if err != nil {
			return nil, err
		}
		if due <= 0 {
			got, err := r.take(ctx, limit)
			r.expectsMore = len(got) > 0 && len(got) == limit
			if err != nil || len(got) > 0 {
				r.poll = shortestPoll
				return got, err
			}
			due = shortestPoll
		}
		left := wait - time.Since(start)
		if left <= 0 {
			return nil, nil
		}
		r.expectsMore = r.bell.Wait(ctx, min(due, r.poll, left))
		r.poll = min(2*r.poll, longestPoll)
	}
}

const selectNextDue = `SELECT visible_at FROM messages WHERE ` + inQueue + ` ORDER BY visible_at LIMIT 1`

// untilDue tells how long the next message stays hidden, without a write lock.
func (r *receiver) untilDue(ctx context.Context) (time.Duration, error) {
	if r.expectsMore {
		return 0, nil
	}
	due := time.Duration(math.MaxInt64)
	err := r.db.Read(ctx, func(c *sqlitedb.Conn) error {
		var at int64
		return c.Each(selectNextDue, []any{r.queue}, []any{&at}, func() { due = time.Until(time.UnixMicro(at)) })
	})
	return due, err
}

func (r *receiver) take(ctx context.Context, limit int) ([]transport.Delivery, error) {
	var got []transport.Delivery
	// Row ids are used again, so only a random receipt tells leases apart.
	receipt := rand.Int64()
	err := r.db.Write(ctx, sqlitedb.Volatile, func(c *sqlitedb.Conn) error {
		ids, found, err := visible(c, r.queue, limit)
		if err != nil {
			return err
		}
		now := time.Now()
		for i, id := range ids {
			d := &found[i]
			d.Count++
			d.Until, d.Lease = now.Add(r.lease), &lease{from: r, id: id, receipt: receipt}
			if _, err := c.Exec(`UPDATE OR FAIL messages SET visible_at = ?, receipt = ?, deliveries = ? WHERE id = ?`,
				visibleAt(now, r.lease), receipt, d.Count, id); err != nil {
				return err
			}
		}
		got = found
		return nil
	})
	if err != nil {
		return nil, err
	}
	return got, nil
}

func (r *receiver) Close() error {
	r.bell.Close()
	return nil
}
