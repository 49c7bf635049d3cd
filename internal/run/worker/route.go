package worker

import (
	"context"
	"errors"
	"log/slog"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/sessions"
)

// Route is a handler, or a saga's step, for one message type.
type Route struct {
	Name string
	Policy
	// IsFor, if set, tells ahead of a run which messages would not get ErrNotMine.
	IsFor func(*envelope.Envelope) bool
	// Run returns nil once the work is done and its sends have left. A *Failure
	// spends an attempt. Any other error is a reason to wait, unless it is a
	// refusal or one of the two below.
	Run func(ctx context.Context, a *Attempt) error
}

var (
	// ErrNotMine reports a message of the right type that is for another saga. A command
	// that all its routes decline is poisoned.
	ErrNotMine = errors.New("the message is not for this step")
	// ErrNotRun reports that a route told not to run found no earlier run.
	ErrNotRun = errors.New("the message was not handled")
)

// Policy says how a route is run and retried. Zero fields take the container's values.
type Policy struct {
	MaxAttempts int
	Backoff     func(attempt int) time.Duration
	TimeLimit   time.Duration
	Limits      []RouteLimit
}

// Failure is an error of the user's code.
type Failure struct{ Err error }

func (f *Failure) Error() string { return f.Err.Error() }
func (f *Failure) Unwrap() error { return f.Err }

// Wait sends a message back to its queue without spending an attempt. The delay
// doubles from Shortest to Longest while the reason stays the same.
type Wait struct {
	// Reason is stored in the envelope, and Cause is for people.
	Reason            string
	Cause             error
	Shortest, Longest time.Duration
}

func (w *Wait) Error() string { return w.Cause.Error() }
func (w *Wait) Unwrap() error { return w.Cause }

// Mode says what a route may do with a message.
type Mode int

const (
	// Run runs the user's code.
	Run Mode = iota
	// Recover only finishes what an earlier delivery committed.
	Recover
	// Discard is Recover, and also keeps any other delivery from committing.
	Discard
)

// Attempt is one route's work on one delivery.
type Attempt struct {
	*Worker
	Route *Route
	In    collect.Incoming
	Slot  *receive.Slot
	Mode  Mode
	// Waiting is what this route has already sat out for the message.
	Waiting envelope.Waiting
	// Interrupted means that an earlier delivery was never settled.
	Interrupted bool
	// Unqueued means that no queue will deliver the message again.
	Unqueued bool
	// EarlyAck is set if nothing but the acknowledgement follows this attempt's success,
	// so that a commit which leaves nothing to replay may include it.
	EarlyAck dispatch.Lender
	// IsReported is set by a route whose commit has told the message's join that it is through.
	IsReported bool
	Report     Report
	// An observer may set Logger to stand in for the service's, and OnCall to
	// learn when the user's code begins.
	Logger *slog.Logger
	OnCall func()

	dueAt    time.Time
	handedOn bool
	dues     envelope.Dues
	// entry is the message's place in its session, or nil.
	entry *sessions.Entry
	// trial is nil unless the message is suspected of crashing its process.
	trial *trial
	pass  pass
	// isLast means that no other route follows in this delivery.
	isLast bool
	// isInTransaction is set while the route holds locks that the store may need.
	isInTransaction bool
}

// Collector returns an empty collector for a run of the route.
func (a *Attempt) Collector() *collect.Collector {
	sender := a.Sender
	if a.Logger != nil {
		sender = new(*a.Sender)
		sender.Logger = a.Logger
	}
	return &collect.Collector{Sender: sender, In: &a.In, Handler: a.Route.Name}
}

// Middleware wraps each run of a handler or a step.
type Middleware func(ctx context.Context, b *bus.Bus, msg any, next func(context.Context) error) error

// Call runs the user's code inside the middleware and the time limit, and
// returns its sends. It reports false if middleware kept the code from
// succeeding and yet returned nil.
func (a *Attempt) Call(ctx context.Context, c *collect.Collector, msg any, code func(context.Context, *bus.Bus) error) ([]collect.Send, bool, error) {
	if a.Report.wasCalled = true; a.OnCall != nil {
		a.OnCall()
	}
	b := seam.Wrap[bus.Bus](c)
	var undoLastRun func()
	succeeded := false // no named result, since code that was given up on may still write it
	next := func(ctx context.Context) error {
		if succeeded {
			undoLastRun() // middleware is running the code again
		}
		undoLastRun = c.Checkpoint()
		c.SetContext(ctx)
		a.NoteStart()
		err := Try(func() error { return code(ctx, b) })
		if succeeded = err == nil; !succeeded {
			undoLastRun()
		}
		return err
	}
	for _, wrap := range slices.Backward(a.Middleware) {
		inner := next
		next = func(ctx context.Context) error {
			c.SetContext(ctx)
			return wrap(ctx, b, msg, inner)
		}
	}
	err := a.GuardLimited(ctx, next)
	sends := c.Finish()
	if err != nil {
		return nil, false, err
	}
	return sends, succeeded, nil
}

// StepAside frees the message's slot while only its commit or its sends are left,
// and reports whether it did.
func (a *Attempt) StepAside() bool { return a.isLast && a.Slot.StepAside() }

// Decode returns a handler's own copy of a message. A body that does not fit
// the type is a permanent *Failure, unless the type asks for a later time.
func Decode[M any](e *envelope.Envelope, body []byte) (msg M, err error) {
	err = Try(func() (err error) {
		msg, err = collect.Decode[M](e, body)
		return err
	})
	if err != nil {
		return msg, undecodable(err)
	}
	return msg, nil
}
