package memory

import (
	"bytes"
	"context"
	"time"

	"github.com/sagabus/sagabus/transport"
)

type receiver struct {
	t     *Transport
	queue string
	lease time.Duration
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	for end := time.Now().Add(wait); ctx.Err() == nil; {
		got, next, changed := r.take(limit, end)
		if len(got) > 0 || !time.Now().Before(end) {
			return got, nil
		}
		select {
		case <-changed:
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// take leases visible messages, or tells when to look again.
func (r *receiver) take(limit int, end time.Time) (got []transport.Delivery, next time.Time, changed <-chan struct{}) {
	r.t.mu.Lock()
	defer r.t.mu.Unlock()
	next = end
	if q := r.t.queues[r.queue]; q != nil && limit > 0 {
		for _, m := range visible(q, limit) {
			q.Delete(m)
			m.count++
			m.holder = &lease{r, m}
			r.t.schedule(r.queue, m, r.lease)
			d := m.delivery()
			d.Until, d.Lease = m.visibleAt, m.holder
			got = append(got, d)
		}
		if head, ok := q.Min(); ok && head.visibleAt.Before(end) {
			next = head.visibleAt
		}
	}
	if r.t.changed[r.queue] == nil {
		r.t.changed[r.queue] = make(chan struct{})
	}
	return got, next, r.t.changed[r.queue]
}

func (r *receiver) Close() error { return nil }

type lease struct {
	from    *receiver
	message *message
}

// settle takes the message out of its queue and passes it to then.
func (l *lease) settle(ctx context.Context, then func(*message)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t := l.from.t
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[l.from.queue]
	if q == nil || l.message.holder != l || !q.Has(l.message) {
		return transport.ErrLeaseLost
	}
	q.Delete(l.message)
	then(l.message)
	return nil
}

func (l *lease) Renew(ctx context.Context) (until time.Time, err error) {
	err = l.settle(ctx, func(m *message) {
		l.from.t.schedule(l.from.queue, m, l.from.lease)
		until = m.visibleAt
	})
	return until, err
}

func (l *lease) Ack(ctx context.Context) error {
	return l.settle(ctx, func(*message) {})
}

func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if err := l.from.t.checkLimits(body, delay); err != nil {
		return err
	}
	return l.settle(ctx, func(m *message) {
		if body != nil {
			m.body = bytes.Clone(body)
		}
		m.holder = nil
		l.from.t.schedule(l.from.queue, m, delay)
	})
}
