package worker

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/failures"
)

// A message that fails gets a record for operators, which follows it until it leaves.
// Each change is made before the message moves. The envelope remembers that there is a
// record, so that no other message has to look for one.

// mayHaveRecord also covers a crash between the record and the requeue.
func (m *message) mayHaveRecord() bool {
	p := &m.env.Progress
	return m.Failures != nil && (p.Recorded || p.Retried || m.unexplained > 0 || m.env.Failure != nil)
}

func (m *message) changeRecord(ctx context.Context, c failures.Change) {
	m.slot.StepAside()
	m.Failures.Write(ctx, c)
}

// recordRequeue is for a message on its way back to its queue.
func (m *message) recordRequeue(ctx context.Context, delay time.Duration) {
	now := time.Now().UTC()
	switch why := m.lastFailure; {
	case m.Failures == nil || m.readsPoison() || m.isUnreadable:
	case why != nil:
		why.Service, why.Time = m.Service, now
		r := failures.New(m.Backend, failures.Retrying, m.Queue, m.env, *why)
		r.NextAttempt = now.Add(min(delay, 100*365*24*time.Hour))
		m.changeRecord(ctx, failures.Put(r, !m.mayHaveRecord()))
		m.env.Progress.Recorded = true
	case m.env.Progress.Recorded && delay > 0:
		m.changeRecord(ctx, failures.Postpone(failures.IDOf(m.Service, m.env), now.Add(delay)))
	}
}

// recordPoison is for a message on its way to the poison queue, as these bytes.
func (m *message) recordPoison(ctx context.Context, wire []byte) {
	if m.Failures == nil || m.readsPoison() {
		return
	}
	// The bytes may be a wrapping, or may have had no room for the reason.
	if e, err := bodies.Parse(m.Backend, wire); err == nil && e.Failure != nil {
		r := failures.New(m.Backend, failures.Poisoned, m.PoisonQueue, e, *e.Failure)
		r.Ref, r.Wire = failures.RefOf(wire), wire
		m.changeRecord(ctx, failures.Put(r, !m.mayHaveRecord()))
		m.env.Progress.Recorded, m.hasPoisonRecord = true, true
	}
}

// removeRecord is for a message that is about to be acknowledged.
func (m *message) removeRecord(ctx context.Context) {
	switch {
	case !m.mayHaveRecord() || m.hasPoisonRecord:
	case !m.readsPoison():
		m.changeRecord(ctx, failures.Remove(failures.IDOf(m.Service, m.env)))
	case m.env.Failure != nil:
		m.changeRecord(ctx, failures.RemovePoison(m.env, *m.env.Failure))
	}
}
