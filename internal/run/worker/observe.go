package worker

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
)

// Observer is how tracing, metrics and the history learn what a worker does. It
// must not fail a message or hold one up, and may miss what a crash cuts short.
type Observer interface {
	// Delivered is told of each delivery before its attempts.
	Delivered(ctx context.Context, e *envelope.Envelope)
	// Run wraps each attempt, its storage calls included.
	Run(ctx context.Context, a *Attempt, run func(context.Context) error) error
	// Notice is told what becomes of a message outside any attempt.
	Notice(ctx context.Context, e *envelope.Envelope, outcome Outcome, why envelope.Failure)
}

// Report is what a route tells observers about its run.
type Report struct {
	// Sends are those that the route dispatched. SendErrors has the result of each,
	// or is nil if they left with a saga's commit.
	Sends      []collect.Send
	SendErrors []error
	// Saga and Instance, the escaped key, are set once a step's message has found
	// its instance. Status and Data are set if the step changed it.
	Saga, Instance, Status string
	Data                   json.RawMessage
	IsDuplicate, IsLate    bool
	// IsErased means that the message is for an erased saga, and must leave no record.
	IsErased bool

	wasCalled bool
}

// Waited returns how long the message has been due at a time, if that is known.
func (a *Attempt) Waited(at time.Time) (_ time.Duration, isKnown bool) {
	if a.dueAt.IsZero() {
		return 0, false
	}
	return max(at.Sub(a.dueAt), 0), true // the sender's clock may be ahead
}

// observed runs an attempt inside the observers.
func (m *message) observed(ctx context.Context, a *Attempt, h envelope.Handler) error {
	if len(m.Observers) == 0 {
		return a.Route.Run(ctx, a)
	}
	switch {
	case !h.Due.IsZero():
		a.dueAt = h.Due
	case m.env.Progress.Retried || m.env.Deferrals > 0:
		a.dueAt = m.EnqueuedAt // its time set aside was no wait in this queue
	case !m.unqueued:
		a.dueAt = m.dueTime()
	}
	err := a.runInside(ctx, m.Observers)
	// A trace that an observer began must go back to the queue with a retry.
	m.env.TraceParent, m.env.TraceState = a.In.Envelope.TraceParent, a.In.Envelope.TraceState
	return err
}

func (a *Attempt) runInside(ctx context.Context, observers []Observer) error {
	if len(observers) == 0 {
		return a.Route.Run(ctx, a)
	}
	return observers[0].Run(ctx, a, func(ctx context.Context) error { return a.runInside(ctx, observers[1:]) })
}

func (m *message) noticeDelivery(ctx context.Context) {
	for _, o := range m.Observers {
		o.Delivered(ctx, m.env)
	}
}

func (m *message) tellObservers(ctx context.Context, outcome Outcome, why envelope.Failure) {
	for _, o := range m.Observers {
		o.Notice(ctx, m.env, outcome, why)
	}
}
