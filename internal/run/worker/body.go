package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/store/bodies"
)

// openBody is a message's body, which leaves the memory while the message waits.
type openBody struct {
	in       collect.Incoming
	release  func()
	isClosed bool
}

func (b *openBody) close() {
	if !b.isClosed {
		b.release()
		b.in.Body, b.isClosed = nil, true
	}
}

var errNoMemory = &Wait{Reason: "memory", Cause: errors.New("the memory budget is spent"), Shortest: time.Second, Longest: 8 * time.Second}

// open fetches the body, once there is memory for it.
func (m *message) open(ctx context.Context) (in collect.Incoming, release func(), err error) {
	in = collect.Incoming{Envelope: m.env, Deliveries: m.Count, EnqueuedAt: m.EnqueuedAt, DroppedAt: m.ExpiresAt, LeasedUntil: m.Until}
	release = func() {}
	if m.env.InBlob() {
		size := m.env.DataSize
		if !m.Budget.tryAcquire(size) {
			// Those that hold the memory may need this slot to finish.
			if !m.slot.Park() {
				return in, release, errNoMemory
			}
			if err := m.Budget.acquire(ctx, size); err != nil {
				return in, release, err
			}
		}
		release = func() { m.Budget.release(size) }
		if err := m.slot.Resume(ctx); err != nil {
			return in, release, err
		}
		// The body may be what exhausts the memory.
		if err := m.trial.enterUserCode(ctx); err != nil {
			return in, release, err
		}
		defer m.trial.leaveUserCode(ctx)
	}
	whole, body, err := bodies.Open(ctx, m.Backend, m.env)
	if err == nil {
		in.Envelope, in.Body = whole, body
	}
	return in, release, err
}

func (m *message) reopen(ctx context.Context, body *openBody) (err error) {
	if !body.isClosed {
		return nil
	}
	body.in, body.release, err = m.open(ctx)
	if body.isClosed = false; err != nil {
		body.close()
	}
	return err
}
