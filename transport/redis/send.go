package redis

import (
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/driver/redisconn"
	"github.com/sagabus/sagabus/transport"
)

type outgoing struct {
	id, body  string
	delay     int64
	mayCreate bool
	err       error // set by the flush
}

func (q *queues) Send(ctx context.Context, msgs []transport.Message) error {
	outcomes := make(transport.BatchError, len(msgs))
	items := make([]outgoing, len(msgs))
	tickets := make([]*redisconn.Ticket[*outgoing], len(msgs))
	for i, m := range msgs {
		if len(m.Body) > maxBodyBytes {
			outcomes[i] = tooLarge(m.Body)
			continue
		}
		items[i] = outgoing{id: newID(), body: string(m.Body), delay: micros(m.Delay), mayCreate: !m.MustExist && !q.noCreate}
		tickets[i] = q.sends.Add(ctx, m.Queue, &items[i], len(m.Body))
	}
	for i, ticket := range tickets {
		if ticket == nil {
			continue
		}
		if outcomes[i] = ticket.Wait(); outcomes[i] == nil {
			outcomes[i] = items[i].err
		}
	}
	return outcomes.OrNil()
}

// flushSends serves many callers, so none of their contexts may end it.
func (q *queues) flushSends(queue string, batch []*outgoing) error {
	ctx := context.Background()
	for {
		args := make([]any, 0, 3*len(batch))
		for _, m := range batch {
			args = append(args, m.id, m.delay, m.body)
		}
		err := orNotFound(q.conn.Run(ctx, sendScript, q.keys(queue), args...).Err(), queue)
		if !errors.Is(err, transport.ErrQueueNotFound) {
			return err
		}
		batch = slices.DeleteFunc(batch, func(m *outgoing) bool {
			if !m.mayCreate {
				m.err = err
			}
			return !m.mayCreate
		})
		if len(batch) == 0 {
			return nil
		}
		if err := q.create(ctx, queue); err != nil {
			return err
		}
	}
}
