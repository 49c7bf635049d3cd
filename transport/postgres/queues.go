package postgres

import (
	"context"
	"errors"
	"strconv"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/transport"
)

// deleteBatch keeps the removal of a long queue in short transactions.
const deleteBatch = 20_000

func (q *queues) require(ctx context.Context, queue string) error {
	var exists bool
	err := q.db.Query(ctx, `SELECT EXISTS (SELECT FROM {schema}.queues WHERE name = $1)`, []any{queue}, pgdb.Into(&exists))
	if err == nil && !exists {
		return notFound(queue)
	}
	return err
}

func (q *queues) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	err := q.require(ctx, queue)
	if errors.Is(err, transport.ErrQueueNotFound) && q.mayCreate && !o.MustExist {
		err = q.db.Query(ctx, `INSERT INTO {schema}.queues VALUES ($1) RETURNING {schema}.set_durable(true)`, []any{queue}, nil)
	}
	if err != nil {
		return nil, err
	}
	return &receiver{db: q.db, queue: queue, lease: o.Lease, bell: q.db.Bell(queue)}, nil
}

func (q *queues) Count(ctx context.Context, queue string) (counts transport.Counts, err error) {
	if err := q.require(ctx, queue); err != nil {
		return counts, err
	}
	err = q.db.Query(ctx, `SELECT count(*), count(*) FILTER (WHERE due_at > now() OR leased_until > now())
		FROM {schema}.messages WHERE queue = $1`, []any{queue}, pgdb.Into(&counts.Total, &counts.Hidden))
	return counts, err
}

func (q *queues) Delete(ctx context.Context, queue string) error {
	const deleteSome = `WITH doomed AS (SELECT due_at, id FROM {schema}.messages WHERE queue = $1 ORDER BY due_at, id LIMIT $2),
		last AS (SELECT * FROM doomed ORDER BY due_at DESC, id DESC LIMIT 1),
		gone AS (DELETE FROM {schema}.messages WHERE queue = $1 AND (due_at, id) <= (TABLE last))
		SELECT count(*) FROM doomed`
	for found := deleteBatch; found == deleteBatch; {
		if err := q.db.Query(ctx, deleteSome, []any{queue, int64(deleteBatch)}, pgdb.Into(&found)); err != nil {
			return err
		}
	}
	return q.db.Query(ctx, `DELETE FROM {schema}.queues WHERE name = $1 RETURNING {schema}.set_durable(true)`, []any{queue}, nil)
}

func (q *queues) Queues(ctx context.Context, prefix string) (names []string, err error) {
	err = q.db.Query(ctx, `SELECT ARRAY(SELECT DISTINCT name FROM {schema}.queues WHERE starts_with(name, $1) ORDER BY name)`,
		[]any{prefix}, pgdb.Into(&names))
	return names, err
}

func (q *queues) Peek(ctx context.Context, queue string, limit int) (peeked []transport.Delivery, err error) {
	if err := q.require(ctx, queue); err != nil {
		return nil, err
	}
	const visible = `SELECT id, deliveries, enqueued_at, body FROM {schema}.messages
		WHERE queue = $1 AND due_at <= now() AND leased_until <= now() ORDER BY due_at, id LIMIT $2`
	err = q.db.Query(ctx, visible, []any{queue, int64(max(limit, 0))}, func(row pgx.Rows) error {
		var id int64
		var d transport.Delivery
		err := row.Scan(&id, &d.Count, &d.EnqueuedAt, &d.Body)
		d.ID = strconv.FormatInt(id, 10)
		peeked = append(peeked, d)
		return err
	})
	if err != nil {
		return nil, err
	}
	return peeked, nil
}
