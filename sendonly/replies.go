package sendonly

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/temporary"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// replyPoll is short because someone is waiting.
const replyPoll = 200 * time.Millisecond

// replies is a client's temporary queue, open only while requests are made.
type replies struct {
	backend *storage.Backend

	// opening orders the opening and closing of the queue. Deliveries never take
	// it, so closing can wait for them.
	opening  sync.Mutex
	queue    string
	shut     func() error
	idle     *time.Timer
	isClosed bool

	mu      sync.Mutex
	waiters map[string][]*waiter
}

// waiter is a request that wants answers until gone is closed.
type waiter struct {
	id, queue string
	answers   chan answer
	gone      chan struct{}
}

type answer struct {
	envelope *envelope.Envelope
	body     []byte
	err      error
}

func (r *replies) await(ctx context.Context, id string) (*waiter, error) {
	r.opening.Lock()
	defer r.opening.Unlock()
	if r.isClosed {
		return nil, ErrClosed
	}
	if r.shut == nil {
		if err := r.open(ctx); err != nil {
			return nil, err
		}
	}
	r.idle.Reset(r.backend.TemporaryIdle)
	w := &waiter{id: id, queue: r.queue, answers: make(chan answer), gone: make(chan struct{})}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiters == nil {
		r.waiters = map[string][]*waiter{}
	}
	r.waiters[id] = append(r.waiters[id], w)
	return w, nil
}

func (r *replies) forget(w *waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.waiters[w.id], w)
	if i < 0 {
		return
	}
	close(w.gone)
	if r.waiters[w.id] = slices.Delete(r.waiters[w.id], i, i+1); len(r.waiters[w.id]) == 0 {
		delete(r.waiters, w.id)
	}
}

func (r *replies) open(ctx context.Context) error {
	b := r.backend
	queue := names.TemporaryPrefix + strings.ReplaceAll(envelope.Derive(b.NewID()), "-", "")[:24]
	release, err := temporary.Keep(ctx, b, temporary.Queue{Name: queue})
	if err != nil {
		return err
	}
	loop, err := receive.Start(ctx, receive.Config{
		Backend: b, Queue: queue, Logger: b.Logger.With("queue", queue), Temporary: b.TemporaryIdle,
		Concurrency: receive.DefaultConcurrency, Lease: receive.DefaultLease, MaxPoll: replyPoll,
		Process: func(ctx context.Context, d transport.Delivery, slot *receive.Slot) { r.deliver(ctx, queue, d, slot) },
	})
	if err != nil {
		return errors.Join(err, release(ctx))
	}
	r.queue, r.idle = queue, time.AfterFunc(b.TemporaryIdle, r.shutIfIdle)
	r.shut = func() error {
		ctx, cancel := storage.CleanupContext(context.Background())
		defer cancel()
		r.shut = nil
		r.idle.Stop()
		return errors.Join(loop.Stop(ctx), release(ctx))
	}
	return nil
}

func (r *replies) shutIfIdle() {
	r.opening.Lock()
	defer r.opening.Unlock()
	switch {
	case r.shut == nil:
	case len(r.waiting()) > 0:
		r.idle.Reset(r.backend.TemporaryIdle)
	default:
		if err := r.shut(); err != nil {
			r.backend.Logger.Warn("an idle reply queue is left to housekeeping", "queue", r.queue, "error", err)
		}
	}
}

func (r *replies) close() error {
	r.opening.Lock()
	defer r.opening.Unlock()
	r.isClosed = true
	for _, w := range r.waiting() {
		r.forget(w)
	}
	if r.shut == nil {
		return nil
	}
	return r.shut()
}

func (r *replies) waiting() (all []*waiter) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, waiters := range r.waiters {
		all = append(all, waiters...)
	}
	return all
}

// waitersFor falls back on the conversation, since a rule's action gives a
// subscriber's copy of the request another id.
func (r *replies) waitersFor(e *envelope.Envelope) []*waiter {
	r.mu.Lock()
	defer r.mu.Unlock()
	if waiters := r.waiters[e.InReplyTo]; len(waiters) > 0 {
		return slices.Clone(waiters)
	}
	return slices.Clone(r.waiters[e.CorrelationID])
}

// deliver drops what nobody waits for any more.
func (r *replies) deliver(ctx context.Context, queue string, d transport.Delivery, slot *receive.Slot) {
	e, err := bodies.Parse(r.backend, d.Body)
	if err != nil {
		r.backend.Logger.Warn("an unreadable reply was dropped", "error", err)
		_ = d.Lease.Ack(ctx)
		return
	}
	if early := time.Until(e.DueAt); early > 0 {
		_ = d.Lease.Requeue(ctx, nil, r.backend.CapDelay(early))
		return
	}
	if e.Type == envelope.TypeSessionTurn {
		r.drainSession(ctx, queue, d, e, slot)
		return
	}
	if waiters := r.waitersFor(e); len(waiters) > 0 {
		a := answer{envelope: e}
		if _, a.body, a.err = bodies.Open(ctx, r.backend, e); a.err != nil && !storage.IsRefusal(a.err) {
			r.backend.Logger.Warn("a reply cannot be read yet and will come again", "error", a.err)
			_ = d.Lease.Requeue(ctx, nil, time.Second)
			return
		}
		slot.Park() // a slow Gather must not hold up other requests
		for _, w := range waiters {
			select {
			case w.answers <- a:
			case <-w.gone:
			}
		}
	}
	bodies.Discard(ctx, r.backend, e)
	_ = d.Lease.Ack(ctx) // a copy would be dropped
}

// drainSession delivers the replies that were sent in a session, in their order.
func (r *replies) drainSession(ctx context.Context, queue string, d transport.Delivery, notice *envelope.Envelope, slot *receive.Slot) {
	done, delay, err := sessions.Reader{
		Backend: r.backend, Service: queue, Lease: receive.DefaultLease, Ready: slot.Resume,
		Handle: func(ctx context.Context, reply transport.Delivery) error {
			r.deliver(ctx, queue, reply, slot)
			return nil
		},
	}.Drain(ctx, notice)
	switch {
	case storage.IsRefusal(err):
		r.backend.Logger.Warn("replies in a session could not be read and were dropped", "error", err)
		_ = d.Lease.Ack(ctx)
	case done:
		_ = d.Lease.Ack(ctx) // a copy would find the log empty
	case err != nil:
		_ = d.Lease.Requeue(ctx, nil, time.Second)
	default:
		_ = d.Lease.Requeue(ctx, nil, delay)
	}
}
