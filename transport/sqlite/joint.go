package sqlite

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// embeddedStore is the SQLite store.
type embeddedStore interface {
	IsIn(*sqlitedb.DB) bool
	WriteThen(context.Context, persistence.Partition, []persistence.Op, func(*sqlitedb.Conn) error) ([]persistence.Version, error)
}

// Joins is false where a missing queue would refuse a send.
func (q *queues) Joins(s persistence.Store) bool {
	embedded, isEmbedded := s.(embeddedStore)
	return isEmbedded && embedded.IsIn(q.db) && q.mayCreate
}

func (q *queues) Commit(ctx context.Context, s persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	var h handoff
	msgs := j.Messages
	versions, err := s.(embeddedStore).WriteThen(ctx, j.Partition, j.Ops, func(c *sqlitedb.Conn) error {
		for _, ack := range j.Acks {
			l, isOurs := ack.(*lease)
			if !isOurs {
				return fmt.Errorf("a joint commit got a %T, which is no lease from SQLite", ack)
			}
			if _, err := l.remove(c); err != nil {
				return err
			}
		}
		now := time.Now()
		for _, m := range msgs {
			if sent, err := q.enqueue(c, m, now); err != nil {
				return err
			} else if !sent {
				return notFound(m.Queue)
			}
		}
		return h.take(c, q.db, msgs)
	})
	if h.end(err); err == nil {
		for _, m := range msgs {
			h.announce(q.db, m)
		}
	}
	return versions, err
}
