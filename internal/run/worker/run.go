package worker

import (
	"context"
	"errors"
	"math"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// run gives the message to each route that is not yet through with it.
func (m *message) run(ctx context.Context, routes []*Route) verdict {
	in, release, err := m.open(ctx)
	body := &openBody{in: in, release: release}
	defer body.close()
	if errors.Is(err, bodies.ErrConsumed) {
		return m.duplicate(ctx)
	}
	if storage.IsRefusal(err) && m.readsPoison() && len(m.Fallback) > 0 {
		routes, err = m.Fallback, nil // all but the body can still be shown
	}
	if err != nil {
		return m.verdictFor(err)
	}

	progress := &m.env.Progress
	declined := 0
	var notRun []*Route
	for i, route := range routes {
		h := progress.Handlers[route.Name]
		if h.Done || h.Error != "" || m.mode == Run && time.Now().Before(h.Due) {
			continue
		}
		switch err := m.runAdmitted(ctx, route, body, h, i == len(routes)-1); {
		case m.held != nil && errors.Is(err, limits.ErrFull):
			continue
		case errors.Is(err, ErrNotMine):
			declined++
			h.Done = true
		case errors.Is(err, ErrNotRun):
			notRun = append(notRun, route)
			continue
		case err == nil && len(routes) == 1 && m.env.Part == nil && m.needsOnlyAck():
			return verdict{outcome: Handled} // nobody would read its progress, whose map is costly
		default:
			h = m.record(ctx, route, h, err)
		}
		if progress.Handlers == nil {
			progress.Handlers = make(map[string]envelope.Handler, len(routes))
		}
		progress.Handlers[route.Name] = h
	}
	if declined == len(routes) && m.env.Topic == "" {
		progress.Handlers = nil
		return m.declined(ctx, routes)
	}
	return m.conclude(routes, notRun)
}

func (m *message) runRoute(ctx context.Context, route *Route, in collect.Incoming, h envelope.Handler, isLast bool) error {
	if err := errors.Join(context.Cause(ctx), m.slot.Resume(ctx)); err != nil {
		return err
	}
	m.Budget.beforeCopy(len(in.Body))
	in.Attempt = h.Attempts + 1
	a := &Attempt{
		Worker: m.Worker, Route: route, In: in, Slot: m.slot, Mode: m.mode, Waiting: h.Waiting,
		Interrupted: m.unexplained > 0 || m.env.Progress.Suspect, trial: m.trial, Unqueued: m.unqueued, isLast: isLast, pass: m.pass,
	}
	a.entry, _ = m.Lease.(*sessions.Entry)
	a.EarlyAck = m.earlyAck(route)
	err := m.observed(ctx, a, h)
	m.instance = a.Report.Instance
	m.trial.leaveUserCode(ctx)
	m.notePart(a, err)
	if err == nil && a.handedOn {
		m.env.Progress.HandedOn = true
	}
	return err
}

// record notes the outcome of a route's run in its progress.
func (m *message) record(ctx context.Context, route *Route, h envelope.Handler, err error) envelope.Handler {
	switch {
	case err == nil:
		return envelope.Handler{Done: true}
	case !spendsAttempt(err):
		hasOnlyWaited := snoozeIn(err) != nil || errors.Is(err, receive.ErrStopping) && ctx.Err() == nil
		m.env.Progress.InDoubt = m.env.Progress.InDoubt || !hasOnlyWaited
		h.Due = time.Now().Add(m.delayFor(errors.Join(context.Cause(ctx), err), &h.Waiting)).UTC()
		return h
	}
	h.Attempts++
	m.Counters.Failures.Add(1)
	m.lastFailure = &envelope.Failure{Error: envelope.ErrorText(err), Handler: route.Name, Attempts: h.Attempts, Instance: m.instance}
	if route.givesUp(err, h.Attempts) {
		h.Error, h.Instance = m.lastFailure.Error, m.instance
		return h
	}
	delay := m.RetryDelay(route, err, h.Attempts)
	m.log().Warn("a handler failed and will be tried again", "handler", route.Name, "attempt", h.Attempts, "delay", delay, "error", envelope.ErrorText(err))
	h.Due = time.Now().Add(delay).UTC()
	return h
}

// conclude keeps the message while any route has work left, so that one
// handler's defeat does not cost the others their attempts.
func (m *message) conclude(routes []*Route, notRun []*Route) verdict {
	var failure *envelope.Failure
	next := time.Duration(math.MaxInt64)
	for _, route := range routes {
		switch h := m.env.Progress.Handlers[route.Name]; {
		case h.Error != "" && failure == nil:
			failure = &envelope.Failure{Error: h.Error, Handler: route.Name, Attempts: h.Attempts, Instance: h.Instance}
		case !h.Done && h.Error == "" && !slices.Contains(notRun, route):
			next = min(next, time.Until(h.Due))
		}
	}
	switch {
	case next != math.MaxInt64:
		return verdict{outcome: Waiting, delay: next}
	case failure != nil:
		return verdict{outcome: Poisoned, failure: *failure}
	case len(notRun) > 0 && m.mode == Discard:
		return verdict{outcome: Expired}
	case len(notRun) > 0:
		return m.verdictFor(storage.Refuse(m.notRun))
	}
	return verdict{outcome: Handled}
}
