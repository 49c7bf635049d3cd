package sqlite

import (
	"context"
	"math"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

func (q *queues) Scan(ctx context.Context, queue string, visit func(transport.Delivery) error) error {
	if err := q.require(ctx, queue); err != nil {
		return err
	}
	const selectPage = `SELECT visible_at, id, deliveries, enqueued_at, body FROM messages
		WHERE ` + inQueue + ` AND (visible_at, id) > (?, ?) ORDER BY visible_at, id LIMIT 128`
	var visibleAt, id, enqueuedAt int64 = math.MinInt64, 0, 0
	return drivers.EachOfPages(visit, func() (page []transport.Delivery, err error) {
		err = q.db.Read(ctx, func(c *sqlitedb.Conn) error {
			var d transport.Delivery
			return c.Each(selectPage, []any{queue, visibleAt, id}, []any{&visibleAt, &id, &d.Count, &enqueuedAt, &d.Body}, func() {
				d.ID, d.EnqueuedAt = strconv.FormatInt(id, 10), time.UnixMicro(enqueuedAt)
				page = append(page, d)
			})
		})
		return page, err
	})
}
