package postgres

import (
	"context"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

func (q *queues) Scan(ctx context.Context, queue string, visit func(transport.Delivery) error) error {
	if err := q.require(ctx, queue); err != nil {
		return err
	}
	const selectPage = `SELECT due_at, id, deliveries, enqueued_at, body FROM {schema}.messages
		WHERE queue = $1 AND (due_at, id) > ($2, $3) ORDER BY due_at, id LIMIT 128`
	var dueAt time.Time
	var id int64
	return drivers.EachOfPages(visit, func() (page []transport.Delivery, err error) {
		err = q.db.Query(ctx, selectPage, []any{queue, dueAt, id}, func(row pgx.Rows) error {
			var d transport.Delivery
			err := row.Scan(&dueAt, &id, &d.Count, &d.EnqueuedAt, &d.Body)
			d.ID = strconv.FormatInt(id, 10)
			page = append(page, d)
			return err
		})
		return page, err
	})
}
