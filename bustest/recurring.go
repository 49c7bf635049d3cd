package bustest

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

// A real process looks at its schedules every minute, which in a virtual year would be
// most of the work. Here it looks only when a tick is due, or when something may have changed.

// timer is a schedule of one build.
type timer struct {
	host  *host
	index int
	recurring.Outlook
	isVisiting bool
}

// startSchedules does for a build's first process what a real start does.
func (w *World) startSchedules(h *host) {
	ready := h.processes[0].ready
	if len(ready.Schedules) == 0 {
		return
	}
	w.announceOthers(h)
	w.must(ready.RegisterSchedules(w.ctx))
	w.announce(h)
	for _, s := range ready.Schedules {
		s.Assert(w.ctx)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for i := range ready.Schedules {
		w.timers = append(w.timers, &timer{host: h, index: i})
	}
	w.resetTimers()
}

func (w *World) announceOthers(h *host) {
	w.mu.Lock()
	builds := slices.Clone(w.hosts[h.worker().Queue])
	w.mu.Unlock()
	for _, other := range builds {
		if other != h {
			w.announce(other)
		}
	}
}

// stopSchedules comes before the build is withdrawn.
func (w *World) stopSchedules(h *host) {
	w.announce(h) // which tells a later build for how long the service has run
	w.mu.Lock()
	defer w.mu.Unlock()
	w.timers = slices.DeleteFunc(w.timers, func(t *timer) bool { return t.host == h })
	w.resetTimers()
}

// The rest is for a caller that holds the mutex.

func (w *World) resetTimers() {
	for _, t := range w.timers {
		t.Next = time.Time{}
	}
}

// wakeWaitingTimers is for when the scenario has acted, and may have ended a pause.
func (w *World) wakeWaitingTimers() {
	for _, t := range w.timers {
		if t.IsWaiting {
			t.Next = time.Time{}
		}
	}
}

// visitSchedule starts a visit of the first schedule that is due, and reports whether there was one.
func (w *World) visitSchedule() bool {
	now := time.Now()
	i := slices.IndexFunc(w.timers, func(t *timer) bool { return !t.isVisiting && !t.Next.After(now) })
	if i < 0 {
		return false
	}
	t := w.timers[i]
	if builds := w.hosts[t.host.worker().Queue]; len(builds) > 1 {
		for _, h := range builds {
			w.announceIfDue(h)
		}
	}
	t.isVisiting = true
	if p := w.processFor(t.host); p != nil {
		r, ctx := w.newRun(p)
		r.lease = &lease{length: p.ready.Worker.LeaseTime} // it only says how long a freeze lasts
		w.working.Go(func() { t.visit(ctx, r) })
	}
	return true
}

func (t *timer) visit(ctx context.Context, r *run) {
	defer r.finish()
	s, w := r.ready.Schedules[t.index], r.w
	s.OnSend = func(tick collect.Send) {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.addNote(r.process, "sends %s for the schedule %s %s", labelOf(tick.Envelope), s.Name, brief(tick.Envelope.Data))
		w.sends = append(w.sends, tick)
		if w.pause != nil && !w.pause.until.IsZero() {
			w.deliveries = 0 // ticks keep coming by design, and Advance has an end
		}
	}
	outlook := s.Visit(ctx)
	w.mu.Lock()
	defer w.mu.Unlock()
	t.Outlook, t.isVisiting = outlook, false
}

// withTicks returns when the clock must next stop, given when anything else is due. Ticks are
// no reason for time to pass, so with nothing else due they go on only until the world gives up.
func (w *World) withTicks(next time.Time) time.Time {
	if !next.IsZero() {
		w.idleSince = time.Time{}
	} else if w.idleSince.IsZero() {
		w.idleSince = time.Now()
	} else if time.Since(w.idleSince) >= maxIdle {
		return next
	}
	for _, t := range w.timers {
		if !t.isVisiting && (next.IsZero() || t.Next.Before(next)) {
			next = t.Next
		}
	}
	return next
}
