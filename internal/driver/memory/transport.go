// Package memory holds drivers that keep everything in memory, for tests and for a
// process that has no back end or no store. They start no goroutine and wait only on
// channels and timers, so they work inside a testing/synctest bubble. Closing one does
// nothing: it stands for a server, which outlives its clients.
package memory

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"

	"github.com/google/btree"

	"github.com/sagabus/sagabus/transport"
)

const treeDegree = 16

// Transport delivers messages in the order in which they became visible, and
// then in the order of sending.
type Transport struct {
	// Limit is what Limits returns, and it is enforced. The default is 256 KiB
	// and any delay. Set it before the first use.
	Limit transport.Limits

	mu      sync.Mutex
	queues  map[string]*queue
	changed map[string]chan struct{} // closed to make a queue's receivers look again
	sent    int
}

type queue = btree.BTreeG[*message]

type message struct {
	order                 int
	body                  []byte
	count                 int
	enqueuedAt, visibleAt time.Time
	holder                *lease
}

func comesFirst(a, b *message) bool {
	return cmp.Or(a.visibleAt.Compare(b.visibleAt), cmp.Compare(a.order, b.order)) < 0
}

func (m *message) delivery() transport.Delivery {
	return transport.Delivery{ID: strconv.Itoa(m.order), Body: bytes.Clone(m.body), Count: m.count, EnqueuedAt: m.enqueuedAt}
}

// NewTransport returns a transport with no queues.
func NewTransport() *Transport {
	return &Transport{
		Limit:   transport.Limits{MaxBytes: 256 << 10},
		queues:  map[string]*queue{},
		changed: map[string]chan struct{}{},
	}
}

// Limits returns the Limit field.
func (t *Transport) Limits() transport.Limits { return t.Limit }

// Send implements [transport.Transport].
func (t *Transport) Send(ctx context.Context, msgs []transport.Message) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	outcomes := make(transport.BatchError, len(msgs))
	for i, m := range msgs {
		outcomes[i] = t.send(m)
	}
	return outcomes.OrNil()
}

func (t *Transport) send(m transport.Message) error {
	if err := t.checkLimits(m.Body, m.Delay); err != nil {
		return err
	}
	if _, err := t.find(m.Queue, !m.MustExist); err != nil {
		return err
	}
	t.sent++
	t.schedule(m.Queue, &message{order: t.sent, body: bytes.Clone(m.Body), enqueuedAt: time.Now()}, m.Delay)
	return nil
}

func (t *Transport) checkLimits(body []byte, delay time.Duration) error {
	if len(body) > t.Limit.MaxBytes {
		return fmt.Errorf("%w: %d bytes, and the limit is %d", transport.ErrTooLarge, len(body), t.Limit.MaxBytes)
	}
	if t.Limit.MaxDelay > 0 && delay > t.Limit.MaxDelay {
		return fmt.Errorf("the delay of %v is over the transport's limit of %v", delay, t.Limit.MaxDelay)
	}
	return nil
}

func (t *Transport) find(name string, create bool) (*queue, error) {
	if t.queues[name] == nil {
		if !create {
			return nil, fmt.Errorf("%w: %s", transport.ErrQueueNotFound, name)
		}
		t.queues[name] = btree.NewG(treeDegree, comesFirst)
	}
	return t.queues[name], nil
}

// schedule adds a message that is in no queue.
func (t *Transport) schedule(name string, m *message, delay time.Duration) {
	m.visibleAt = time.Now().Add(max(delay, 0))
	t.queues[name].ReplaceOrInsert(m)
	if changed := t.changed[name]; changed != nil {
		close(changed)
		delete(t.changed, name)
	}
}

// Listen implements [transport.Transport].
func (t *Transport) Listen(ctx context.Context, name string, o transport.ListenOptions) (transport.Receiver, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if _, err := t.find(name, !o.MustExist); err != nil {
		return nil, err
	}
	return &receiver{t: t, queue: name, lease: o.Lease}, nil
}

// Count implements [transport.Transport], exactly.
func (t *Transport) Count(_ context.Context, name string) (transport.Counts, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q, err := t.find(name, false)
	if err != nil {
		return transport.Counts{}, err
	}
	counts := transport.Counts{Total: q.Len()}
	q.AscendGreaterOrEqual(&message{visibleAt: time.Now().Add(1)}, func(*message) bool {
		counts.Hidden++
		return true
	})
	return counts, nil
}

// Peek implements [transport.Peeker].
func (t *Transport) Peek(_ context.Context, name string, limit int) ([]transport.Delivery, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	q, err := t.find(name, false)
	if err != nil {
		return nil, err
	}
	var peeked []transport.Delivery
	for _, m := range visible(q, limit) {
		peeked = append(peeked, m.delivery())
	}
	return peeked, nil
}

func visible(q *queue, limit int) []*message {
	var found []*message
	now := time.Now()
	q.Ascend(func(m *message) bool {
		if len(found) >= limit || m.visibleAt.After(now) {
			return false
		}
		found = append(found, m)
		return true
	})
	return found
}

// Queues implements [transport.Lister].
func (t *Transport) Queues(_ context.Context, prefix string) ([]string, error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	var names []string
	for name := range t.queues {
		if strings.HasPrefix(name, prefix) {
			names = append(names, name)
		}
	}
	slices.Sort(names)
	return names, nil
}

// Delete implements [transport.Transport].
func (t *Transport) Delete(ctx context.Context, name string) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.queues, name)
	return nil
}

// Close does nothing.
func (t *Transport) Close() error { return nil }
