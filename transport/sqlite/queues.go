package sqlite

import (
	"context"
	"errors"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

// inQueue selects the messages of the queue that is named by its argument.
const inQueue = `queue = (SELECT id FROM queues WHERE name = ?)`

// deleteBatch keeps the removal of a long queue from stalling other writes.
const deleteBatch = 500

func create(c *sqlitedb.Conn, queue string) error {
	_, err := c.Exec(`INSERT OR IGNORE INTO queues (name) VALUES (?)`, queue)
	return err
}

func (q *queues) require(ctx context.Context, queue string) error {
	var found bool
	err := q.db.Read(ctx, func(c *sqlitedb.Conn) (err error) {
		found, err = c.One(`SELECT id FROM queues WHERE name = ?`, []any{queue}, new(int64))
		return err
	})
	if err == nil && !found {
		return notFound(queue)
	}
	return err
}

func (q *queues) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	err := q.require(ctx, queue)
	if errors.Is(err, transport.ErrQueueNotFound) && q.mayCreate && !o.MustExist {
		err = q.db.Write(ctx, sqlitedb.Durable, func(c *sqlitedb.Conn) error { return create(c, queue) })
	}
	if err != nil {
		return nil, err
	}
	return &receiver{db: q.db, queue: queue, lease: o.Lease, bell: q.db.Bells().Listen(queue), poll: shortestPoll, firstPoll: shortestPoll}, nil
}

func (q *queues) Count(ctx context.Context, queue string) (counts transport.Counts, err error) {
	if err := q.require(ctx, queue); err != nil {
		return counts, err
	}
	err = q.db.Read(ctx, func(c *sqlitedb.Conn) error {
		_, err := c.One(`SELECT count(*), count(*) FILTER (WHERE visible_at > ?) FROM messages WHERE `+inQueue,
			[]any{time.Now().UnixMicro(), queue}, &counts.Total, &counts.Hidden)
		return err
	})
	return counts, err
}

func (q *queues) Delete(ctx context.Context, queue string) error {
	for removed := int64(deleteBatch); removed == deleteBatch; {
		err := q.db.Write(ctx, sqlitedb.Durable, func(c *sqlitedb.Conn) (err error) {
			removed, err = c.Exec(`DELETE FROM messages WHERE id IN (SELECT id FROM messages WHERE `+inQueue+` LIMIT ?)`, queue, deleteBatch)
			if err == nil && removed < deleteBatch {
				_, err = c.Exec(`DELETE FROM queues WHERE name = ?`, queue)
			}
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}

func (q *queues) Queues(ctx context.Context, prefix string) (names []string, err error) {
	err = q.db.Read(ctx, func(c *sqlitedb.Conn) error {
		var name string
		return c.Each(`SELECT name FROM queues WHERE name >= ? AND name < ? ORDER BY name`,
			[]any{prefix, prefix + "\x7f"}, []any{&name}, func() { names = append(names, name) })
	})
	return names, err
}

func (q *queues) Peek(ctx context.Context, queue string, limit int) (peeked []transport.Delivery, err error) {
	if err := q.require(ctx, queue); err != nil {
		return nil, err
	}
	err = q.db.Read(ctx, func(c *sqlitedb.Conn) (err error) {
		_, peeked, err = visible(c, queue, limit)
		return err
	})
	return peeked, err
}

// The unary plus keeps SQLite from preparing the statement anew for each limit.
const selectVisible = `SELECT id, deliveries, enqueued_at, body FROM messages
	WHERE ` + inQueue + ` AND visible_at <= ? ORDER BY visible_at, id LIMIT +?`

// visible returns the messages at the head of a queue, and their row ids.
func visible(c *sqlitedb.Conn, queue string, limit int) (ids []int64, found []transport.Delivery, err error) {
	var id, enqueuedAt int64
	var d transport.Delivery
	err = c.Each(selectVisible, []any{queue, time.Now().UnixMicro(), max(limit, 0)}, []any{&id, &d.Count, &enqueuedAt, &d.Body}, func() {
		d.ID, d.EnqueuedAt = strconv.FormatInt(id, 10), time.UnixMicro(enqueuedAt)
		ids, found = append(ids, id), append(found, d)
	})
	return ids, found, err
}
