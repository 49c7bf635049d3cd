package receive

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/transport"
)

// keeper renews a delivery's lease until it is settled, and cancels its context
// when the lease is lost.
type keeper struct {
	turn Turn
	ctx  context.Context
	lose context.CancelCauseFunc

	mu      sync.Mutex
	lease   transport.Lease
	until   time.Time
	renewal *time.Timer
	ended   bool
}

func keep(l *Loop, d transport.Delivery) *keeper {
	k := &keeper{turn: Turn{loop: l}, lease: d.Lease, until: d.Until}
	k.ctx, k.lose = context.WithCancelCause(l.working)
	k.mu.Lock()
	defer k.mu.Unlock()
	k.renewal = time.AfterFunc(time.Until(k.until)/3, k.renew)
	return k
}

func (k *keeper) renew() {
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.ended || k.ctx.Err() != nil {
		return
	}
	ctx, cancel := context.WithDeadline(context.WithoutCancel(k.ctx), k.until)
	defer cancel()
	until, err := k.lease.Renew(ctx)
	switch {
	case err == nil:
		k.until = until
		k.renewal.Reset(time.Until(until) / 3)
	case errors.Is(err, transport.ErrLeaseLost) || !time.Now().Before(k.until):
		k.turn.loop.Logger.Warn("a message's lease was lost, so its handler is cancelled", "error", err)
		k.lose(transport.ErrLeaseLost)
	default:
		k.renewal.Reset(min(k.turn.loop.Lease/10, time.Until(k.until)))
	}
}

// Renew has nothing to do, since the keeper renews by itself.
func (k *keeper) Renew(context.Context) (time.Time, error) {
	k.mu.Lock()
	defer k.mu.Unlock()
	return k.until, context.Cause(k.ctx)
}

// Ack removes the message, also after the handler's context has ended.
func (k *keeper) Ack(ctx context.Context) error { return k.settle(ctx, k.lease.Ack) }

// Requeue gives the message back, also after the handler's context has ended.
func (k *keeper) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	return k.settle(ctx, func(ctx context.Context) error { return k.lease.Requeue(ctx, body, delay) })
}

func (k *keeper) settle(ctx context.Context, call func(context.Context) error) error {
	k.end()
	k.turn.moveTo(k.turn.loop.settling)
	ctx, cancel := storage.Grace(ctx)
	defer cancel()
	return k.turn.loop.Backend.Retry(ctx, func() error { return call(ctx) })
}

func (k *keeper) end() {
	k.mu.Lock()
	defer k.mu.Unlock()
	k.ended = true
	k.renewal.Stop()
}

func (k *keeper) close() {
	k.end()
	k.lose(nil)
	k.turn.leave()
}

// giveBack releases a message that never ran. If that fails, its lease expires.
func (k *keeper) giveBack(d transport.Delivery) {
	defer k.close()
	if errors.Is(context.Cause(k.ctx), transport.ErrLeaseLost) {
		return
	}
	var body []byte
	if unstarted := k.turn.loop.Unstarted; unstarted != nil {
		body = unstarted(d)
	}
	_ = k.Requeue(k.ctx, body, 0)
}
