// Package sqlite keeps queues in an embedded SQLite file, which several
// processes on one machine may share. It registers the URL scheme "sqlite".
package sqlite

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxBytes = 256 << 10
	// noReceipt marks a message that nobody holds. It is stored as wide as a
	// receipt, so that a receive changes the row in place.
	noReceipt int64 = math.MinInt64
)

func init() { transport.Register(sqlitedb.Scheme, Open) }

// Open opens the queues in the file that "sqlite:PATH" names, and creates the
// file and its folders if they are missing. It refuses a file that belongs to
// another program or a newer Sagabus. The result is also a [transport.Lister]
// and a [transport.Peeker]. Bodies may have 256 KiB, and delays any length.
func Open(ctx context.Context, url string, s transport.Settings) (transport.Transport, error) {
	db, err := sqlitedb.Open(ctx, url)
	if err != nil {
		return nil, err
	}
	return &queues{db: db, mayCreate: !s.NoCreate}, nil
}

type queues struct {
	db        *sqlitedb.DB
	mayCreate bool
}

func (q *queues) Limits() transport.Limits { return transport.Limits{MaxBytes: maxBytes} }

func (q *queues) Close() error { return q.db.Close() }

func (q *queues) Send(ctx context.Context, msgs []transport.Message) error {
	if len(msgs) == 0 {
		return nil
	}
	outcomes := make(transport.BatchError, len(msgs))
	var h handoff
	err := q.db.Write(ctx, sqlitedb.Durable, func(c *sqlitedb.Conn) error {
		now := time.Now()
		for i, m := range msgs {
			if outcomes[i] = checkSize(m.Body); outcomes[i] != nil {
				continue
			}
			sent, err := q.enqueue(c, m, now)
			if err != nil {
				return err
			}
			if !sent {
				outcomes[i] = notFound(m.Queue)
			}
		}
		return h.take(c, q.db, msgs)
	})
	if h.end(err); err != nil {
		return err
	}
	for i, m := range msgs {
		if outcomes[i] == nil {
			h.announce(q.db, m)
		}
	}
	return outcomes.OrNil()
}

func (q *queues) enqueue(c *sqlitedb.Conn, m transport.Message, now time.Time) (sent bool, err error) {
	// OR FAIL spares the statement journal; the writer undoes failures anyway.
	inserted, err := c.Exec(`INSERT OR FAIL INTO messages (queue, visible_at, receipt, deliveries, enqueued_at, body)
		SELECT id, ?, ?, 0, ?, ? FROM queues WHERE name = ?`,
		visibleAt(now, m.Delay), noReceipt, now.UnixMicro(), sqlitedb.Bytes(m.Body), m.Queue)
	if err != nil || inserted > 0 || m.MustExist || !q.mayCreate {
		return inserted > 0, err
	}
	if err := create(c, m.Queue); err != nil {
		return false, err
	}
	m.MustExist = true
	return q.enqueue(c, m, now)
}

// visibleAt is the stored time at which a delay ends, rounded up.
func visibleAt(now time.Time, delay time.Duration) int64 {
	if delay <= 0 {
		return now.UnixMicro()
	}
	return now.Add(delay).UnixMicro() + 1
}

func checkSize(body []byte) error {
	if len(body) > maxBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", transport.ErrTooLarge, len(body), maxBytes)
	}
	return nil
}

func notFound(queue string) error {
	return fmt.Errorf("%w: %s", transport.ErrQueueNotFound, queue)
}
