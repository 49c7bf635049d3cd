package bustest

import (
	"cmp"
	"context"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
)

// keepHouse is a variable so that a test can plant a fault in it.
var keepHouse = housekeeping.Housekeeper.RunOnce

// nextHousekeeping returns when a service next has something to delete, or zero. A
// real service looks every few minutes, which in a virtual year would be most of
// the work. The caller holds the mutex.
func (w *World) nextHousekeeping(h *host) time.Time {
	keeper := h.processes[0].ready.Housekeeper
	first, _ := ledger.FirstExpiry(w.ctx, seam.Open(w.backend), keeper.Service) // the scenario's calls meet no faults
	if first = h.marks.firstExpiry(first, keeper.Backend.Retention); first.IsZero() {
		return first
	}
	// The longer a backlog has held up the purge, the less often it is tried.
	pause := max(keeper.Interval(), h.keptHouseAt.Sub(first)/8)
	return latest(first, h.keptHouseAt).Add(pause)
}

func latest(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

// startHousekeeping starts it for the first service that is due, and reports whether
// there was one. Otherwise it returns the next such time, or zero for never.
func (w *World) startHousekeeping() (next time.Time, hasStarted bool) {
	for _, first := range w.processes {
		h := first.host
		if first.number > 1 || !slices.Contains(w.hosts[first.ready.Worker.Queue], h) {
			continue
		}
		switch at := w.nextHousekeeping(h); {
		case at.IsZero():
		case at.After(time.Now()):
			if next.IsZero() || at.Before(next) {
				next = at
			}
		default:
			h.keptHouseAt = time.Now()
			if p := w.processFor(h); p != nil {
				w.beginHousekeeping(p)
			}
			return next, true
		}
	}
	return next, false
}

func (w *World) beginHousekeeping(p *process) {
	caughtUp := w.caughtUp()
	p.host.marks.noteHousekeeping(caughtUp, p.ready.Worker.Backend.Retention, p.ready.Housekeeper.Interval())
	// Its lease holds no message, and only says how long a freeze lasts.
	r, ctx := w.newRun(p)
	r.lease, r.isHousekeeping = &lease{length: p.ready.Worker.LeaseTime}, true
	w.working.Go(func() {
		defer r.finish()
		keepHouse(p.ready.Housekeeper, ctx, caughtUp)
	})
}

// caughtUp returns the time up to which the queues have been worked off. It counts
// all services, since a message that a fault holds in one makes late copies in the
// next, and the bus promises nothing for a copy that comes after the retention.
func (w *World) caughtUp() time.Time {
	caughtUp := time.Now()
	for _, m := range w.messages {
		since := cmp.Or(m.lateSince, m.backlogSince)
		if since.IsZero() && !m.isKept() {
			since = m.visibleAt
		}
		if w.hosts[m.queue] != nil && !since.IsZero() && since.Before(caughtUp) {
			caughtUp = since
		}
	}
	return caughtUp
}

// addLateCopy adds a duplicate that enters its queue within the retention period,
// and is still in a backlog when that has passed. Housekeeping must wait for it.
// Settle does not, so only a scenario that advances so far meets it.
func (w *World) addLateCopy(m *message) (isAdded bool) {
	retention, builds, now := seam.Open(w.backend).Retention, w.hosts[m.queue], time.Now()
	delay := retention + w.chaos.upTo(retention/2)
	// Duplicate detection forgets by the clock.
	forgets := slices.ContainsFunc(builds, func(h *host) bool { return h.container.Config.DuplicateWindow > 0 })
	if builds == nil || forgets || delay > w.chaos.maxDelay {
		return false
	}
	entersAt := latest(now, m.envelope().Time.Add(w.chaos.upTo(retention*9/10)))
	w.add(&message{queue: m.queue, body: m.body, enqueuedAt: m.enqueuedAt, backlogSince: entersAt, lateSince: entersAt, visibleAt: now.Add(delay), isScheduled: true})
	w.addQueueNote("! keeps a copy of %s for %s", wire(m.body), span(delay))
	return true
}

// archiveRows copies the sagas that housekeeping is about to delete, for Saga.
func (r *run) archiveRows(p persistence.Partition, ops []persistence.Op) {
	if r == nil || !r.isHousekeeping {
		return
	}
	isSaga := func(op persistence.Op) bool {
		return op.Action == persistence.Delete && strings.HasPrefix(op.Key, ledger.Key(ledger.Instance, ""))
	}
	if slices.ContainsFunc(ops, isSaga) {
		r.note("forgets messages and sagas that are past the retention period")
	}
	ctx := context.Background()
	for _, op := range ops {
		if row, err := r.w.store.Get(ctx, p, op.Key); err == nil && isSaga(op) {
			_, _ = seam.Open(r.w.archive).Store.Write(ctx, p, []persistence.Op{{Action: persistence.Put, Key: row.Key, Value: row.Value}}) // it fitted before
		}
	}
}

// archiveBlob copies a blob that may hold the data of such a saga.
func (r *run) archiveBlob(k claimcheck.Key) {
	if r == nil || !r.isHousekeeping {
		return
	}
	if content, err := r.w.blobs.Open(context.Background(), k); err == nil {
		_ = seam.Open(r.w.archive).Blobs.Put(context.Background(), k, content) // memory cannot fail
	}
}
