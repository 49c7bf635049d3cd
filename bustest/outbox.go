package bustest

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
)

const transacting operation = "running a transaction"

// relays are those of the outboxes that the scenario has opened. They do not poll, which
// in a virtual year would be most of the work, and sweep whenever something has happened.
type relays struct {
	sweeps []func(context.Context) []collect.Send
	// sweptAfter is one more than the step at which they last began.
	sweptAfter int
	isSweeping bool
}

// simulator is what an outbox or a limit knows of the world.
type simulator struct{ driver }

func (s simulator) AddRelay(sweep func(context.Context) []collect.Send) {
	s.w.mu.Lock()
	defer s.w.mu.Unlock()
	s.w.relays.sweeps = append(s.w.relays.sweeps, sweep)
}

var errRolledBack = errors.New("simulated failure of a commit")

// Transact lets nothing else happen while the transaction is open, since that holds the
// database's only write lock.
func (s simulator) Transact(ctx context.Context, do func(mayCommit func() error) error) error {
	r := s.runOf(ctx)
	if r == nil {
		return do(nil)
	}
	return r.call(transacting, "", func() error {
		return do(func() error {
			s.w.mu.Lock()
			defer s.w.mu.Unlock()
			if s.w.chaos.strikes(1) {
				s.w.addNote(r.process, "! its commit fails, and the database rolls back")
				return errRolledBack
			}
			s.w.addNote(r.process, "commits its transaction")
			r.host.marks.writtenAt = append(r.host.marks.writtenAt, time.Now())
			return nil
		})
	})
}

// startSweep reports whether it started one. The caller holds the mutex.
func (w *World) startSweep() bool {
	rs := &w.relays
	if len(rs.sweeps) == 0 || rs.isSweeping || rs.sweptAfter > w.steps || len(w.parked) > 0 {
		return false
	}
	rs.isSweeping, rs.sweptAfter = true, w.steps+1
	sweeps := slices.Clone(rs.sweeps)
	w.working.Go(func() {
		var sent []collect.Send
		for _, sweep := range sweeps {
			sent = append(sent, sweep(w.ctx)...)
		}
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, s := range sent {
			if e := s.Envelope; e != nil && s.Kind != collect.Defer {
				w.addNote(nil, "%s %s to %s from the outbox %s", verb(s.Kind == collect.ToTopic), labelOf(e), s.To, brief(e.Data))
				w.sends = append(w.sends, s)
			}
		}
		rs.isSweeping = false
		w.poke()
	})
	return true
}

// marks follows those of a service's transactional handlers, so that the scheduler
// knows when to keep house without asking a database that may be locked.
type marks struct {
	writtenAt []time.Time
	// cutoff is that of an announced purge, which waits until notBefore.
	cutoff, notBefore time.Time
}

// firstExpiry is the earlier of a time and that of the oldest mark. Zero is never.
func (m *marks) firstExpiry(other time.Time, retention time.Duration) time.Time {
	if len(m.writtenAt) == 0 || !other.IsZero() && other.Before(m.writtenAt[0].Add(retention)) {
		return other
	}
	return m.writtenAt[0].Add(retention)
}

func (m *marks) noteHousekeeping(caughtUp time.Time, retention, interval time.Duration) {
	switch cutoff := caughtUp.Add(-retention); {
	case m.notBefore.IsZero() && len(m.writtenAt) > 0 && m.writtenAt[0].Before(cutoff):
		m.cutoff, m.notBefore = cutoff, time.Now().Add(interval)
	case !m.notBefore.IsZero() && !caughtUp.Before(m.notBefore):
		m.writtenAt, m.notBefore = slices.DeleteFunc(m.writtenAt, m.cutoff.After), time.Time{}
	}
}
