package worker

import (
	"context"
	"errors"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Outcome is how one handler's attempt, or a whole delivery, ended. The history
// stores these values and telemetry reports them, so they must not change.
type Outcome string

// After these two, the message comes again.
const (
	// Failed spent an attempt, and the handler will get another.
	Failed Outcome = "failed"
	// Waiting spent no attempt. It is also the outcome of every delivery that goes
	// back to its queue, whatever its handlers did.
	Waiting Outcome = "waiting"
)

// The others are final.
const (
	Handled Outcome = "handled"
	// Poisoned is a handler's last failure, or a message that no handler can take.
	Poisoned Outcome = "poisoned"
	Expired  Outcome = "expired"
	// Duplicate is a copy of a message that has been dealt with.
	Duplicate Outcome = "duplicate"
	// Late came after its saga had ended.
	Late Outcome = "late"
	// Ignored is a message that nobody wants any more, such as a cancelled timeout.
	Ignored Outcome = "ignored"
	// Forwarded lives on in another queue, and takes its blob along.
	Forwarded Outcome = "forwarded"
	// Skipped is an attempt at someone else's message, or one that was told not to run.
	Skipped Outcome = "skipped"
)

// Ending says that a message is about to leave its queue for good.
type Ending struct {
	Envelope *envelope.Envelope
	// Outcome is Handled, Poisoned, Expired, Duplicate, Ignored or Forwarded. A message
	// that a handler or saga itself found late or a duplicate counts as Handled.
	Outcome Outcome
	// Failure is set if the outcome is Poisoned.
	Failure envelope.Failure
}

// A Listener acts on an ending before the message is acknowledged. It calls end to
// carry the ending out, which includes the move to the poison queue; if it returns nil
// without that, the message is only removed. Unlike an Observer it is reliable: after
// an error or a crash the message comes again, so it must be safe to call twice.
type Listener func(ctx context.Context, e Ending, end func() error) error

// OutcomeOf returns the outcome of an attempt that returned err. Without a queue
// there is no poison queue either, so every failure is just that.
func (a *Attempt) OutcomeOf(err error) Outcome {
	switch r := &a.Report; {
	case errors.Is(err, ErrNotMine) || errors.Is(err, ErrNotRun):
		return Skipped
	case err != nil && !spendsAttempt(err):
		return Waiting
	case err != nil && !a.Unqueued && a.Route.givesUp(err, a.In.Attempt):
		return Poisoned
	case err != nil:
		return Failed
	case r.IsDuplicate:
		return Duplicate
	case r.IsLate:
		return Late
	case !r.wasCalled && r.Status == "" && len(r.Sends) == 0:
		return Ignored
	}
	return Handled
}

func spendsAttempt(err error) bool {
	_, isFailure := errors.AsType[*Failure](err)
	return isFailure || storage.IsRefusal(err)
}

// givesUp reports whether a failed attempt was the last.
func (r *Route) givesUp(err error, attempt int) bool {
	_, isFailure := errors.AsType[*Failure](err)
	_, isPermanent := errors.AsType[*collect.PermanentError](err)
	return isPermanent || !isFailure || attempt >= r.MaxAttempts
}
