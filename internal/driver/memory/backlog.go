package memory

import (
	"bytes"
	"context"
	"iter"
	"time"

	"github.com/sagabus/sagabus/transport"
)

// Survey implements [transport.Surveyor], exactly.
func (t *Transport) Survey(_ context.Context, name string) (b transport.Backlog, err error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q, err := t.find(name, false)
	if err != nil {
		return b, err
	}
	now := time.Now()
	q.Ascend(func(m *message) bool {
		switch {
		case !m.visibleAt.After(now):
			b.Due, b.OldestDue = b.Due+1, max(b.OldestDue, now.Sub(m.visibleAt))
		case m.holder == nil:
			b.Scheduled++
		default:
			b.Leased++
		}
		return true
	})
	return b, nil
}

// Delayed implements [transport.DelayReader].
func (t *Transport) Delayed(_ context.Context, name string) iter.Seq2[transport.Delayed, error] {
	return func(yield func(transport.Delayed, error) bool) {
		for _, d := range t.delayed(name) {
			if d.Body = bytes.Clone(d.Body); !yield(d, nil) {
				return
			}
		}
	}
}

func (t *Transport) delayed(name string) (found []transport.Delayed) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if q := t.queues[name]; q != nil {
		q.AscendGreaterOrEqual(&message{visibleAt: time.Now().Add(1)}, func(m *message) bool {
			if count := m.count; m.holder == nil {
				found = append(found, transport.Delayed{Body: m.body, Take: func(_ context.Context, length time.Duration) (transport.Lease, error) {
					return t.takeEarly(&receiver{t: t, queue: name, lease: length}, m, count)
				}})
			}
			return true
		})
	}
	return found
}

func (t *Transport) takeEarly(r *receiver, m *message, count int) (transport.Lease, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q := t.queues[r.queue]
	if q == nil || m.count != count || !q.Has(m) {
		return nil, transport.ErrLeaseLost
	}
	q.Delete(m)
	m.count, m.holder = count+1, &lease{r, m}
	t.schedule(r.queue, m, r.lease)
	return m.holder, nil
}
