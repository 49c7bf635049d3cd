package bustest

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/transport"
)

const (
	maxMessageBytes = 256 << 10
	// longestRetry is the longest back-off that Settle sits out.
	longestRetry = time.Hour
)

// queues is all that the transport holds. Unlike a real one, it leaves it to the
// scheduler which message is delivered next.
type queues struct {
	exists map[string]bool
	// messages are in the order of sending.
	messages []*message
	added    int
	// listeners are the receivers outside any service that wait now.
	listeners []*listener
}

func (q *queues) add(m *message) {
	q.added++
	m.number, q.messages = q.added, append(q.messages, m)
}

type message struct {
	number                int
	queue                 string
	body                  []byte
	count                 int
	enqueuedAt, visibleAt time.Time
	// isScheduled tells a delay that was asked for from one that Settle waits out.
	isScheduled bool
	// backlogSince is set while a fault keeps back a message that is due.
	backlogSince time.Time
	// lateSince is set for a late copy and all that follows from it, which may be
	// scheduled and so leave no backlog to hold housekeeping up.
	lateSince time.Time
	holder    *lease
	// turn says which of a service's builds got it first.
	turn int
}

// take leases a message. The caller holds the mutex.
func (w *World) take(m *message, r *run, d time.Duration) transport.Delivery {
	m.count++
	m.backlogSince = time.Time{}
	m.holder, m.isScheduled = &lease{w: w, message: m, run: r, length: d, isKept: r != nil}, false
	m.visibleAt = time.Now().Add(d)
	return transport.Delivery{ID: strconv.Itoa(m.number), Body: m.body, Count: m.count, EnqueuedAt: m.enqueuedAt, Until: m.visibleAt, Lease: m.holder}
}

func (m *message) isKept() bool { return m.holder != nil && m.holder.isKept }

type lease struct {
	w       *World
	message *message
	run     *run
	length  time.Duration
	// isKept stands for the renewals that a live worker makes.
	isKept bool
}

// letExpire ends the renewals. The caller holds the mutex.
func (l *lease) letExpire() {
	if l.isKept && l.message.holder == l {
		l.message.visibleAt = time.Now().Add(l.length)
	}
	l.isKept = false
}

func (l *lease) change(what operation, f func(*message)) error {
	return l.run.call(what, "", func() error {
		l.w.mu.Lock()
		defer l.w.mu.Unlock()
		if l.message.holder != l {
			return transport.ErrLeaseLost
		}
		f(l.message)
		l.w.poke()
		return nil
	})
}

func (l *lease) Renew(context.Context) (time.Time, error) {
	until := time.Now().Add(l.length)
	return until, l.change(renewing, func(m *message) { m.visibleAt = until })
}

func (l *lease) Ack(context.Context) error {
	return l.change(acknowledging, func(m *message) { l.w.remove(func(other *message) bool { return other == m }) })
}

func (l *lease) Requeue(_ context.Context, body []byte, delay time.Duration) error {
	return l.change(requeueing, func(m *message) {
		if body != nil {
			m.body = body
		}
		m.holder, m.visibleAt, m.isScheduled = nil, time.Now().Add(max(delay, 0)), delay > longestRetry || isLimitNotice(m.body)
	})
}

func (q *queues) remove(isGone func(*message) bool) {
	q.messages = slices.DeleteFunc(q.messages, func(m *message) bool {
		if !isGone(m) {
			return false
		}
		m.holder = nil
		return true
	})
}

// queueDriver is one process's view of the queues.
type queueDriver struct{ driver }

func (queueDriver) Limits() transport.Limits { return transport.Limits{MaxBytes: maxMessageBytes} }

func (d queueDriver) Send(ctx context.Context, msgs []transport.Message) error {
	r := d.runOf(ctx)
	return r.call(sending, "", func() error {
		r.noteSends()
		outcomes := make(transport.BatchError, len(msgs))
		for i, m := range msgs {
			outcomes[i] = d.w.enqueue(m, r.lateSince())
		}
		return outcomes.OrNil()
	})
}

func (r *run) lateSince() time.Time {
	if r == nil || r.lease == nil || r.lease.message == nil {
		return time.Time{}
	}
	return r.lease.message.lateSince
}

func (w *World) enqueue(m transport.Message, lateSince time.Time) error {
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case len(m.Body) > maxMessageBytes:
		return transport.ErrTooLarge
	case m.MustExist && !w.exists[m.Queue]:
		return fmt.Errorf("%w: %s", transport.ErrQueueNotFound, m.Queue)
	}
	now := time.Now()
	w.exists[m.Queue] = true
	w.add(&message{queue: m.Queue, body: m.Body, enqueuedAt: now, visibleAt: now.Add(max(m.Delay, 0)), isScheduled: isScheduled(m), lateSince: lateSince})
	w.poke()
	return nil
}

func (d queueDriver) Count(_ context.Context, queue string) (counts transport.Counts, err error) {
	d.w.mu.Lock()
	defer d.w.mu.Unlock()
	if !d.w.exists[queue] {
		return counts, transport.ErrQueueNotFound
	}
	for _, m := range d.w.messages {
		if m.queue == queue {
			counts.Total++
			if !m.isVisible(time.Now()) {
				counts.Hidden++
			}
		}
	}
	return counts, nil
}

func (m *message) isVisible(now time.Time) bool { return !m.isKept() && !m.visibleAt.After(now) }

func (d queueDriver) Delete(_ context.Context, queue string) error {
	d.w.mu.Lock()
	defer d.w.mu.Unlock()
	delete(d.w.exists, queue)
	d.w.remove(func(m *message) bool { return m.queue == queue })
	return nil
}

func (d queueDriver) Listen(_ context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	d.w.mu.Lock()
	defer d.w.mu.Unlock()
	if o.MustExist && !d.w.exists[queue] {
		return nil, transport.ErrQueueNotFound
	}
	d.w.exists[queue] = true
	return &listener{w: d.w, queue: queue, ListenOptions: o, inbox: make(chan transport.Delivery, 1)}, nil
}

// listener is a receiver outside the services, such as that of a request's reply.
type listener struct {
	transport.ListenOptions
	w     *World
	queue string
	inbox chan transport.Delivery
}

// Receive waits for the scheduler to hand it a message.
func (l *listener) Receive(ctx context.Context, _ int, wait time.Duration) ([]transport.Delivery, error) {
	w := l.w
	w.mu.Lock()
	w.listeners = append(w.listeners, l)
	if slices.ContainsFunc(w.messages, func(m *message) bool { return m.queue == l.queue }) {
		w.poke()
	}
	w.mu.Unlock()
	// A reply queue would only ask again, millions of times in a virtual month.
	var timeout <-chan time.Time
	if l.Temporary == 0 {
		timeout = time.After(max(wait, time.Nanosecond))
	}
	select {
	case d := <-l.inbox:
		return []transport.Delivery{d}, nil
	case <-timeout:
	case <-ctx.Done():
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	w.dismiss(l)
	return nil, ctx.Err()
}

func (*listener) Close() error { return nil }

func (q *queues) dismiss(l *listener) {
	q.listeners = slices.DeleteFunc(q.listeners, func(other *listener) bool { return other == l })
}

func (q *queues) listenerOf(queue string) *listener {
	if i := slices.IndexFunc(q.listeners, func(l *listener) bool { return l.queue == queue }); i >= 0 {
		return q.listeners[i]
	}
	return nil
}
