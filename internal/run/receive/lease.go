package receive

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// heldLease renews a delivery's lease until it is settled, and cancels its context
// when the lease is lost.
type heldLease struct {
	slot Slot
	ctx  context.Context
	lose context.CancelCauseFunc

	mu      sync.Mutex
	lease   transport.Lease
	until   time.Time
	renewal *time.Timer
	ended   bool
	// isLent means that a commit in flight may remove the message, and
	// isAcknowledged that one did.
	isLent, isAcknowledged bool
}

func holdLease(l *Loop, d transport.Delivery) *heldLease {
	h := &heldLease{slot: Slot{loop: l}, lease: d.Lease, until: d.Until}
	l.unsettled.Add(1)
	h.ctx, h.lose = context.WithCancelCause(l.working)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewal = time.AfterFunc(time.Until(h.until)/3, h.renew)
	return h
}

func (h *heldLease) renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended || h.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(h.ctx), h.until)
	defer cancel()
	until, err := h.lease.Renew(ctx)
	switch {
	case err == nil:
		h.until = until
		h.renewal.Reset(time.Until(until) / 3)
	case h.isLent: // the commit may have just removed the message
		h.renewal.Reset(h.slot.loop.Lease / 10)
	case errors.Is(err, transport.ErrLeaseLost) || !time.Now().Before(h.until):
		h.slot.loop.Logger.Warn("a message's lease was lost, so its handler is cancelled", "error", err)
		h.lose(transport.ErrLeaseLost)
	default:
		h.renewal.Reset(min(h.slot.loop.Lease/10, time.Until(h.until)))
	}
}

// Renew has nothing to do, since the lease renews itself.
func (h *heldLease) Renew(context.Context) (time.Time, error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.until, context.Cause(h.ctx)
}

// Ack removes the message, also after the handler's context has ended.
func (h *heldLease) Ack(ctx context.Context) error { return h.settle(ctx, h.lease.Ack) }

// Requeue gives the message back, also after the handler's context has ended.
func (h *heldLease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	return h.settle(ctx, func(ctx context.Context) error { return h.lease.Requeue(ctx, body, delay) })
}

// Lend returns the driver's lease, for a commit that acknowledges it. Renewals go on.
func (h *heldLease) Lend() transport.Lease {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isLent = true
	return h.lease
}

// EndLoan takes the outcome of that commit.
func (h *heldLease) EndLoan(isAcknowledged bool) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.isLent, h.isAcknowledged, h.ended = false, isAcknowledged, h.ended || isAcknowledged
}

func (h *heldLease) settle(ctx context.Context, call func(context.Context) error) error {
	if h.end(); h.isAcknowledged {
		return nil
	}
	h.slot.moveTo(h.slot.loop.settling)
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	return h.slot.loop.Backend.Retry(ctx, func() error { return call(ctx) })
}

func (h *heldLease) end() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	h.renewal.Stop()
}

func (h *heldLease) close() {
	h.end()
	h.lose(nil)
	h.slot.leave()
	l := h.slot.loop
	if l.unsettled.Add(-1); h.slot.isPassedOn {
		l.passedOn.Add(1)
	} else {
		l.passedOn.Store(0)
	}
}

// giveBack releases a message that never ran. If that fails, its lease expires.
func (h *heldLease) giveBack(d transport.Delivery) {
	defer h.close()
	if errors.Is(context.Cause(h.ctx), transport.ErrLeaseLost) {
		return
	}
	var body []byte
	if unstarted := h.slot.loop.Unstarted; unstarted != nil {
		body = unstarted(d)
	}
	_ = h.Requeue(h.ctx, body, 0)
}
