package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

var errPurged = errors.New("an operator purged the message before it was handled")

// whyDropped is what the sender of a message that ends as Expired is told.
func (m *message) whyDropped() string {
	if errors.Is(m.notRun, errPurged) || errors.Is(m.notRun, errDeleted) {
		return m.notRun.Error()
	}
	return errExpired.Error()
}

// Purged says what a purge does with a message.
type Purged int

const (
	// Removed is for a user's message.
	Removed Purged = iota
	// Spared is for one without which a saga or a session could never go on.
	Spared
	// Spent is for the notice of a session or a limit that has no messages left. It goes, and is not counted.
	Spent
	// Withdrawn is for one that [Worker.Withdraw] has left to its service.
	Withdrawn
)

// IsTimeout reports whether a message in a service's queue is one of its sagas' timeouts.
func IsTimeout(service string, e *envelope.Envelope) bool {
	return e.Source == service && e.Only == SagaRoute(e.To.Saga) && e.ReplyTo == "" && e.InReplyTo == ""
}

// Triage says what a purge does with a message in the worker's queue.
func (w *Worker) Triage(ctx context.Context, wire []byte) (Purged, error) {
	e, err := bodies.Parse(w.Backend, wire)
	switch {
	case err != nil || e.Type == envelope.TypeUnreadable || e.Type == collect.TypePlain:
		return Removed, nil
	case e.Progress.Purged:
		return Withdrawn, nil
	case e.Type == envelope.TypeSessionTurn:
		if isSpent, err := sessions.IsSpent(ctx, w.Backend, w.Service, e); err != nil || !isSpent {
			return Spared, err
		}
		return Spent, nil
	case e.Type == envelope.TypeLimitTurn && w.Backend.HasStore():
		if isNeeded, err := limits.IsNeeded(ctx, w.Backend, w.Service, e); err != nil || isNeeded {
			return Spared, err
		}
		return Spent, nil
	case e.IsOwn(), e.Receipt == envelope.ReceiptAlways, IsTimeout(w.Service, e):
		return Spared, nil
	}
	return Removed, nil
}

// Withdraw is Drop, unless an earlier delivery may have committed work whose sends have not
// left. Only the service's own code can find that work. So such a message stays, expired,
// and its next delivery finishes the work and runs no handler.
func (w *Worker) Withdraw(ctx context.Context, d transport.Delivery) (stays bool, err error) {
	m := &message{Worker: w, Delivery: d}
	// A job has no commit of that kind, and its listener must forget it.
	if len(w.Listeners) > 0 || m.read() != nil || !m.mayHaveCommitted() {
		return false, w.Drop(ctx, d)
	}
	if m.removeRecord(ctx); m.env.Failure != nil {
		m.restart()
	}
	p := &m.env.Progress
	p.Purged, p.Recorded, m.env.ExpiresAt = true, false, time.Now().UTC()
	m.Count = max(m.Count, p.Seen+1) // a delayed message comes without its count
	return true, m.requeue(ctx, 0)
}

func (m *message) mayHaveCommitted() bool {
	p := m.env.Progress
	return m.unexplained > 0 || p.Deaths > 0 || p.Suspect || p.InDoubt || p.Retried || m.env.Failure != nil
}

// Drop ends a message as its expiry would: a sender that waits for the outcome is told,
// its blob is freed, and it is acknowledged. After an error it is still leased.
func (w *Worker) Drop(ctx context.Context, d transport.Delivery) error {
	m := &message{Worker: w, Delivery: d, notRun: errPurged}
	if m.read() != nil {
		return d.Lease.Ack(ctx)
	}
	if foreign.HasFile(m.env) {
		if err := foreign.Adopt(ctx, w.Backend, m.env); err != nil && !storage.IsRefusal(err) {
			return err
		}
	}
	if err := bodies.Arrived(ctx, w.Backend, w.Service, m.env); err != nil {
		return err
	}
	if err := m.finish(ctx, verdict{outcome: Expired}, w.Listeners); err != nil {
		return err
	}
	m.removeRecord(ctx)
	return d.Lease.Ack(ctx)
}
