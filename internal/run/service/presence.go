package service

import (
	"context"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// presenceTimeout keeps a store that is down from holding up a start, a stop or a
// hosted message. The service itself may need no store.
const presenceTimeout = 2 * time.Second

// presence tells the service's other processes what this one handles, so that they
// leave those messages to it.
type presence struct {
	process string
	// next is when to renew it, in Unix nanoseconds, or zero before the first time.
	next atomic.Int64
	// busySince is what the latest renewal said of that, in Unix nanoseconds.
	busySince atomic.Int64
}

// busyAfter is how long a handler must have run for operators to be told of it.
const busyAfter = 5 * time.Second

func (r *Ready) busySince() time.Time {
	if since := r.Worker.BusySince(); time.Since(since) >= busyAfter {
		return since.UTC()
	}
	return time.Time{}
}

func nanosOf(t time.Time) int64 {
	if t.IsZero() {
		return 0
	}
	return t.UnixNano()
}

// reportBusy renews the presence early when a slow handler shows or ends. Quick
// handlers cost no request.
func (r *Ready) reportBusy(ctx context.Context) {
	if nanosOf(r.busySince()) != r.presence.busySince.Load() && r.presence.next.Load() != 0 {
		r.presence.next.Store(time.Now().UnixNano())
		r.renewPresence(ctx)
	}
}

// renewPresence does nothing until a renewal is due.
func (r *Ready) renewPresence(ctx context.Context) {
	w, now, due := r.Worker, time.Now(), r.presence.next.Load()
	if !w.Backend.HasStore() || names.IsTemporary(w.Service) || now.UnixNano() < due ||
		!r.presence.next.CompareAndSwap(due, now.Add(catalog.RenewEvery/2).UnixNano()) {
		return
	}
	timeout := presenceTimeout
	if due == 0 && len(r.Schedules) > 0 {
		timeout *= 10 // an older build takes back the changes of one that it cannot see
	}
	limited, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	busySince := r.busySince()
	r.presence.busySince.Store(nanosOf(busySince))
	ledger.NoteKeyUse(ctx, w.Backend, ledger.InQueue, w.Queue) // an idle process needs its key too
	reader := r.Reader()
	reader.BusySince = busySince
	err := catalog.Renew(limited, w.Backend, w.Service, r.presence.process, reader)
	if err != nil && ctx.Err() == nil {
		w.Backend.Logger.Warn("the service's other processes may not learn which types this one handles", "error", err)
	}
	if err == nil && due == 0 {
		_, _ = catalog.LiveReaders(limited, w.Backend, w.Service) // only to delete those that died
	}
}

func (r *Ready) endPresence(ctx context.Context) error {
	if r.presence.next.Load() != 0 {
		ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), presenceTimeout)
		defer cancel()
		_ = catalog.Withdraw(ctx, r.Worker.Backend, r.Worker.Service, r.presence.process) // it expires otherwise
	}
	return nil
}
