package bustest

import (
	"fmt"
	"slices"
	"testing/synctest"
	"time"
)

// These bound a world that would otherwise run for ever.
const (
	maxDeliveries   = 100_000
	maxRedeliveries = 1000
	maxIdle         = 24 * time.Hour
)

// pause is the scenario waiting for the services.
type pause struct {
	until      time.Time
	untilQuiet bool
	over       chan struct{}
}

// action is a call that may go ahead, or else a message that may be delivered.
type action struct {
	call    *call
	message *message
}

// schedule lets one thing happen at a time, and the next only once every
// goroutine waits again. That is what makes a run repeatable.
func (w *World) schedule() {
	var actions []action
	for {
		synctest.Wait()
		w.mu.Lock()
		if w.isOver {
			w.mu.Unlock()
			return
		}
		if w.resumeYielded() || w.startSweep() {
			w.mu.Unlock()
			continue
		}
		if actions = w.possible(actions[:0]); len(actions) > 0 {
			w.steps++
			w.perform(w.chaos.choose(actions))
			w.mu.Unlock()
			continue
		}
		if w.visitSchedule() {
			w.steps++
			w.mu.Unlock()
			continue
		}
		next, isQuiet := w.outlook()
		if p := w.pause; p != nil && (p.untilQuiet && isQuiet || !p.untilQuiet && !p.until.After(time.Now())) {
			w.steps++
			w.pause = nil
			close(p.over)
			w.mu.Unlock()
			continue
		}
		// Housekeeping happens as time passes, and is no reason for it to pass.
		if next = w.withTicks(next); !next.IsZero() {
			at, hasStarted := w.startHousekeeping()
			if hasStarted {
				w.steps++
				w.mu.Unlock()
				continue
			}
			if !at.IsZero() && at.Before(next) {
				next = at
			}
		}
		w.mu.Unlock()
		w.idle(next)
	}
}

// possible puts first the action of a plain run.
func (w *World) possible(actions []action) []action {
	now := time.Now()
	for _, c := range w.parked {
		if !c.run.frozenUntil.After(now) {
			actions = append(actions, action{call: c})
		}
	}
	if w.chaos == nil && len(actions) > 0 {
		return actions
	}
	calls := len(actions)
	for _, m := range w.messages {
		if !m.isVisible(now) {
			continue
		}
		if w.hasRoom(m.queue, now) || w.listenerOf(m.queue) != nil {
			actions = append(actions, action{message: m})
		}
	}
	slices.SortStableFunc(actions[calls:], func(a, b action) int { return a.message.visibleAt.Compare(b.message.visibleAt) })
	return actions
}

// outlook returns when something is next due, zero for never, and whether
// nothing is left for Settle.
func (w *World) outlook() (next time.Time, isQuiet bool) {
	now := time.Now()
	consider := func(t time.Time) {
		if t.After(now) && (next.IsZero() || t.Before(next)) {
			next = t
		}
	}
	isQuiet = true
	for _, p := range w.processes {
		if p.current != nil {
			isQuiet = false
			consider(p.current.frozenUntil)
		}
	}
	for _, m := range w.messages {
		if !m.isKept() && (w.hosts[m.queue] != nil || w.listenerOf(m.queue) != nil) {
			isQuiet = isQuiet && m.isScheduled
			consider(m.visibleAt)
		}
	}
	if w.pause != nil {
		consider(w.pause.until)
	}
	return next, isQuiet && !w.hasMovingLine()
}

// idle lets the clock run.
func (w *World) idle(next time.Time) {
	select {
	case <-w.changed: // all that it stands for has been seen
	default:
	}
	wait := maxIdle
	if !next.IsZero() {
		wait = time.Until(next)
	}
	timer := time.NewTimer(wait)
	defer timer.Stop()
	select {
	case <-w.changed:
	case <-timer.C:
		if next.IsZero() {
			w.Errorf("nothing has happened for a day, and the scenario or a handler still waits: look for a request that nobody answers, and move the clock with Advance")
			w.end()
		}
	}
}

// perform and what it calls run under the mutex.
func (w *World) perform(a action) {
	if a.call != nil {
		w.release(a.call)
	} else if !w.disturb(a.message) {
		w.deliver(a.message)
	}
}

func (w *World) release(c *call) {
	f := abandoned
	if !c.run.isDead {
		f = w.chaos.callFault(c.what)
	}
	switch r, now := c.run, time.Now(); f {
	case freeze:
		r.lease.letExpire()
		r.frozenUntil = now.Add(r.lease.length + w.chaos.upTo(r.lease.length/2))
		w.addNote(r.process, "! freezes for %s before %s", span(r.frozenUntil.Sub(now)), c.what)
		return
	case outage:
		r.lease.letExpire()
		r.cutOffUntil, f = now.Add(outageLength), failure
		w.addNote(r.process, "! cannot reach storage for %s", span(outageLength))
	}
	w.parked = slices.DeleteFunc(w.parked, func(other *call) bool { return other == c })
	c.turn <- f
}

func (w *World) deliver(m *message) {
	w.deliveries++
	switch isSettling := w.pause != nil && w.pause.untilQuiet; {
	case w.deliveries > maxDeliveries:
		w.giveUp("%d messages were delivered and more keep coming: look for handlers that answer each other for ever", maxDeliveries)
		return
	case isSettling && m.count >= maxRedeliveries && !isLimitNotice(m.body):
		w.giveUp("%s still waits after %d deliveries to %s, so the services never settle: mend what it waits for, or use Advance", m.envelope().Type, m.count, m.queue)
		return
	}
	if l := w.listenerOf(m.queue); l != nil {
		w.dismiss(l)
		w.addNote(nil, "receives %s", wire(m.body))
		l.inbox <- w.take(m, nil, l.Lease)
		return
	}
	if p := w.processFor(w.hostFor(m)); p != nil {
		w.begin(p, m)
	}
}

func (w *World) giveUp(format string, args ...any) {
	w.failures, w.isOver = append(w.failures, fmt.Sprintf(format, args...)), true
}
