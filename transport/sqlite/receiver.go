package sqlite

import (
	"context"
	"math/rand/v2"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/internal/driver/wake"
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
	// poll doubles while nothing comes, and starts again at firstPoll. That doubles
	// while all messages are handed over, since polls then only disturb the work.
	poll, firstPoll time.Duration
	// nextDue is what the last look found.
	nextDue time.Time
	// expectsMore spares the look before a take, after a full batch or a ring.
	expectsMore bool
	// wasEmptied spares the look before a wait, after a send handed over all there was.
	wasEmptied bool
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	r.wasEmptied = r.wasEmptied && wait > 0
	for start := time.Now(); ; {
		due, err := r.untilDue(ctx)
		if err != nil {
			return nil, err
		}
		if due <= 0 {
			r.expectsMore = false
			if got, err := r.take(ctx, limit); err != nil || len(got) > 0 {
				r.firstPoll = shortestPoll
				return r.found(got, limit), err
			}
			due = shortestPoll
		}
		left := wait - time.Since(start)
		if left <= 0 {
			return nil, nil
		}
		if got := r.standBy(ctx, limit, min(due, r.poll, left)); len(got) > 0 {
			r.firstPoll, r.wasEmptied = min(2*r.firstPoll, longestPoll), len(got) < limit && !r.expectsMore
			return r.found(got, limit), nil
		}
		r.poll = min(2*r.poll, longestPoll)
	}
}

func (r *receiver) found(got []transport.Delivery, limit int) []transport.Delivery {
	r.poll, r.expectsMore = r.firstPoll, len(got) > 0 && len(got) == limit
	return got
}

const selectNextDue = `SELECT visible_at FROM messages WHERE ` + inQueue + ` ORDER BY visible_at LIMIT 1`

// untilDue tells how long the next message stays hidden, without a write lock.
func (r *receiver) untilDue(ctx context.Context) (_ time.Duration, err error) {
	switch {
	case r.expectsMore:
		return 0, nil
	case !r.wasEmptied || !time.Now().Before(r.nextDue):
		r.nextDue = time.Now().Add(time.Hour)
		err = r.db.Read(ctx, func(c *sqlitedb.Conn) error {
			var at int64
			return c.Each(selectNextDue, []any{r.queue}, []any{&at}, func() { r.nextDue = time.UnixMicro(at) })
		})
	}
	r.wasEmptied = false
	return time.Until(r.nextDue), err
}

func (r *receiver) take(ctx context.Context, limit int) ([]transport.Delivery, error) {
	var got []transport.Delivery
	err := r.db.Write(ctx, sqlitedb.Volatile, func(c *sqlitedb.Conn) (err error) {
		got, err = r.takeIn(c, limit)
		return err
	})
	if err != nil {
		return nil, err
	}
	return got, nil
}

func (r *receiver) takeIn(c *sqlitedb.Conn, limit int) ([]transport.Delivery, error) {
	ids, found, err := visible(c, r.queue, limit)
	if err != nil {
		return nil, err
	}
	// Row ids are used again, so only a random receipt tells leases apart.
	now, receipt := time.Now(), rand.Int64()
	for i, id := range ids {
		d := &found[i]
		d.Count++
		d.Until, d.Lease = now.Add(r.lease), &lease{from: r, id: id, receipt: receipt}
		if _, err := c.Exec(`UPDATE OR FAIL messages SET visible_at = ?, receipt = ?, deliveries = ? WHERE id = ?`,
			visibleAt(now, r.lease), receipt, d.Count, id); err != nil {
			return nil, err
		}
	}
	return found, nil
}

func (r *receiver) Close() error {
	r.bell.Close()
	return nil
}
