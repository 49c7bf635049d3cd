package postgres

import (
	"context"
	"iter"
	"math"
	"math/rand/v2"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/transport"
)

// delayedPage bounds the bodies in memory.
const delayedPage = 64

func (q *queues) Survey(ctx context.Context, queue string) (b transport.Backlog, err error) {
	if err := q.require(ctx, queue); err != nil {
		return b, err
	}
	var micros int64
	err = q.db.Query(ctx, `SELECT count(*) FILTER (WHERE is_free AND is_due), count(*) FILTER (WHERE is_free AND NOT is_due), count(*) FILTER (WHERE NOT is_free),
		coalesce(extract(epoch FROM now() - min(due_at) FILTER (WHERE is_free AND is_due)) * 1e6, 0)::bigint
		FROM (SELECT due_at, due_at <= now() AS is_due, leased_until <= now() AS is_free FROM {schema}.messages WHERE queue = $1) m`,
		[]any{queue}, pgdb.Into(&b.Due, &b.Scheduled, &b.Leased, &micros))
	b.OldestDue = time.Duration(micros) * time.Microsecond
	return b, err
}

func (q *queues) Delayed(ctx context.Context, queue string) iter.Seq2[transport.Delayed, error] {
	const selectPage = `SELECT due_at, id, receipt, body FROM {schema}.messages
		WHERE queue = $1 AND (due_at, id) > ($2, $3) AND due_at > now() AND leased_until <= now() ORDER BY due_at, id LIMIT $4`
	return func(yield func(transport.Delayed, error) bool) {
		for last := (pgdb.Held{Queue: queue, DueAt: time.Unix(0, 0)}); ; {
			var page []transport.Delayed
			err := q.db.Query(ctx, selectPage, []any{queue, last.DueAt, last.ID, int64(delayedPage)}, func(row pgx.Rows) error {
				var body []byte
				err := row.Scan(&last.DueAt, &last.ID, &last.Receipt, &body)
				seen := last
				page = append(page, transport.Delayed{Body: body, Take: func(ctx context.Context, length time.Duration) (transport.Lease, error) {
					return q.takeEarly(ctx, seen, length)
				}})
				return err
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

func (q *queues) takeEarly(ctx context.Context, seen pgdb.Held, length time.Duration) (transport.Lease, error) {
	l := &lease{from: &receiver{db: q.db, queue: seen.Queue, lease: length}, held: seen}
	l.held.Receipt = 1 + rand.Int64N(math.MaxInt64)
	isTaken := false
	err := q.db.Query(ctx, `UPDATE {schema}.messages SET leased_until = now() + $1 * interval '1 microsecond', receipt = $2, deliveries = deliveries + 1
		WHERE queue = $3 AND due_at = $4 AND id = $5 AND receipt = $6 RETURNING true, {schema}.set_durable(false)`,
		[]any{pgdb.Micros(length), l.held.Receipt, seen.Queue, seen.DueAt, seen.ID, seen.Receipt}, pgdb.Into(&isTaken, nil))
	if err == nil && !isTaken {
		err = transport.ErrLeaseLost
	}
	return l, err
}
