package ledger

import (
	"bytes"
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// ErrBusy reports a row that someone else has locked or just changed.
var ErrBusy = errors.New("another worker holds the lock")

// Hold is a lock on a row, renewed until it is ended. The lock only saves
// wasted work: what keeps a late holder out is the row's version.
type Hold struct {
	shard Shard
	lease time.Duration
	ctx   context.Context
	lose  context.CancelCauseFunc

	mu      sync.Mutex
	record  Record
	renewal *time.Timer
	ended   bool
}

// Lock writes a record, as it was read or with changes, under a lock. It
// returns ErrBusy if the row is locked or has changed, or if one of the operations
// that go with the write conflicts.
func (s Shard) Lock(ctx context.Context, r Record, lease time.Duration, with ...persistence.Op) (*Hold, error) {
	if r.IsLocked() {
		return nil, ErrBusy
	}
	r.Holder = s.NewID()
	h := &Hold{shard: s, lease: lease, record: r}
	if err := h.extend(ctx, with...); err != nil {
		if !errors.Is(err, ErrBusy) {
			h.unlock(ctx) // the write may have landed
		}
		return nil, err
	}
	h.ctx, h.lose = context.WithCancelCause(ctx)
	h.mu.Lock()
	defer h.mu.Unlock()
	h.renewal = time.AfterFunc(lease/3, h.renew)
	return h, nil
}

// Context ends when the lock is lost or ended.
func (h *Hold) Context() context.Context { return h.ctx }

// IsLost reports whether someone else may have the lock, and then ends the context. A
// process that was frozen can ask this before its timer has told it.
func (h *Hold) IsLost() bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.record.IsLocked() {
		h.lose(ErrBusy)
	}
	return errors.Is(context.Cause(h.ctx), ErrBusy)
}

// Rewrite changes the row's payload and keeps the lock. It returns ErrBusy if the
// lock is lost.
func (h *Hold) Rewrite(ctx context.Context, payload []byte, with ...persistence.Op) error {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.renewal.Stop() { // this write is a renewal too
		defer h.renewal.Reset(h.lease / 3)
	}
	for {
		h.record.Payload = payload
		err := h.extend(ctx, with...)
		if errors.Is(err, ErrBusy) {
			h.lose(ErrBusy)
		}
		// A conflict with a renewal whose response was lost leaves the old payload.
		if err != nil || bytes.Equal(h.record.Payload, payload) {
			return err
		}
	}
}

func (h *Hold) extend(ctx context.Context, with ...persistence.Op) error {
	next := h.record
	next.Until = time.Now().Add(h.lease).UnixMilli()
	op := next.Save()
	op.Volatile = true
	versions, err := h.shard.Write(ctx, append([]persistence.Op{op}, with...)...)
	if err == nil {
		next.Version = versions[0]
		h.record = next
	}
	if storage.IsConflict(err) {
		return h.reread(ctx)
	}
	return err
}

// reread finds out whether a conflict was with a write of our own.
func (h *Hold) reread(ctx context.Context) error {
	current, err := h.shard.Load(ctx, h.record.Key)
	if err != nil {
		return err
	}
	if current.Holder != h.record.Holder {
		return ErrBusy
	}
	h.record = current
	return nil
}

func (h *Hold) renew() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.ended {
		return
	}
	ctx, cancel := context.WithDeadline(h.ctx, time.UnixMilli(h.record.Until))
	defer cancel()
	if err := errors.Join(ctx.Err(), h.extend(ctx)); err != nil {
		h.lose(ErrBusy)
		return
	}
	h.renewal.Reset(h.lease / 3)
}

// End stops the renewals and returns the record, unlocked and with its latest
// version, for the caller's own last write.
func (h *Hold) End() Record {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.ended = true
	h.renewal.Stop()
	h.lose(nil)
	return h.record.Unlocked()
}

// Release unlocks the row without another change. If that fails, the lock
// expires.
func (h *Hold) Release(ctx context.Context) {
	h.End()
	h.unlock(ctx)
}

func (h *Hold) unlock(ctx context.Context) {
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	if !h.record.Exists() && h.reread(ctx) != nil {
		return
	}
	if _, err := h.shard.Write(ctx, h.unlockOp()); storage.IsConflict(err) && h.reread(ctx) == nil {
		_, _ = h.shard.Write(ctx, h.unlockOp())
	}
}

func (h *Hold) unlockOp() persistence.Op {
	op := h.record.Unlocked().Save()
	if h.record.IsEmpty() {
		op = h.record.Delete()
	}
	op.Volatile = true
	return op
}
