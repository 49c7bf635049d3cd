package worker

import (
	"cmp"
	"context"
	"errors"
	"time"
)

var errOutOfTime = &Wait{Reason: "time", Cause: errors.New("the host's time for this delivery is nearly over"), Shortest: time.Second, Longest: time.Second}

type deadlineKey struct{}

type handlerDeadline struct{ lastStart, end time.Time }

// WithHandlerDeadline is for a host that gives a delivery only so much time. A handler
// that runs into the deadline fails as it does at its own time limit. The context
// itself stays alive, so that the failure can still be recorded.
//
// No handler starts in the second half of the time, since it would spend an attempt
// without a fair chance. It runs in the next delivery.
func WithHandlerDeadline(ctx context.Context, end time.Time) context.Context {
	return context.WithValue(ctx, deadlineKey{}, handlerDeadline{lastStart: end.Add(-time.Until(end) / 2), end: end})
}

// timeLimit returns how long the route's code may run if it starts now, or zero for no limit.
func (r *Route) timeLimit(ctx context.Context) (time.Duration, error) {
	deadline, isSet := ctx.Value(deadlineKey{}).(handlerDeadline)
	if !isSet {
		return r.TimeLimit, nil
	}
	if time.Now().After(deadline.lastStart) {
		return 0, errOutOfTime
	}
	left := time.Until(deadline.end).Round(time.Millisecond)
	return min(cmp.Or(r.TimeLimit, left), left), nil
}

// allowedOverrun returns how long code may ignore its time limit before it is given up
// on. Under a host, that must leave time to record the failure.
func (w *Worker) allowedOverrun(ctx context.Context) time.Duration {
	if deadline, isSet := ctx.Value(deadlineKey{}).(handlerDeadline); isSet {
		if end, hasEnd := ctx.Deadline(); hasEnd {
			return min(w.LeaseTime, end.Sub(deadline.end)/2)
		}
	}
	return w.LeaseTime
}
