package postgres

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/transport"
)

type lease struct {
	from *receiver
	held pgdb.Held
}

// change waits for the disk only with a new body, which is as good as a send. To
// lose any other change in a crash only makes the message come again.
func (l *lease) change(ctx context.Context, c pgdb.LeaseChange) error {
	c.Held = l.held
	outcome, err := l.from.db.Commit(ctx, pgdb.Change{Leases: []pgdb.LeaseChange{c}, Volatile: c.Body == nil})
	if len(outcome.Lost) > 0 {
		return transport.ErrLeaseLost
	}
	return err
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	until := time.Now().Add(l.from.lease)
	if err := l.change(ctx, pgdb.LeaseChange{Action: pgdb.Renew, Delay: l.from.lease}); err != nil {
		return time.Time{}, err
	}
	return until, nil
}

func (l *lease) Ack(ctx context.Context) error {
	return l.change(ctx, pgdb.LeaseChange{Action: pgdb.Ack})
}

func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if err := checkSize(body); err != nil {
		return err
	}
	return l.change(ctx, pgdb.LeaseChange{Action: pgdb.Requeue, Delay: delay, Body: body})
}
