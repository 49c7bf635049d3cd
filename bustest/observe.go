package bustest

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/transport"
)

// observer notes what each handler and step does.
type observer struct{}

func (observer) Delivered(context.Context, *envelope.Envelope) {}

func (observer) Notice(ctx context.Context, e *envelope.Envelope, outcome worker.Outcome, why envelope.Failure) {
	switch r := ctx.Value(runKey{}).(*run); outcome {
	case worker.Poisoned:
		r.note("moves %s to the poison queue: %s", labelOf(e), brief(why.Error))
	case worker.Waiting:
		r.note("sets %s aside: %s", labelOf(e), brief(why.Error))
	case worker.Expired:
		r.note("drops %s, which has expired", labelOf(e))
	}
}

func (observer) Run(ctx context.Context, a *worker.Attempt, next func(context.Context) error) error {
	r := ctx.Value(runKey{}).(*run)
	r.setAttempt(a)
	defer r.setAttempt(nil)
	if e := a.In.Envelope; e.Session != "" {
		r.note("takes %s from the session %q", labelOf(e), e.Session)
	}
	err := next(ctx)
	r.noteState()
	failure, isFailure := errors.AsType[*worker.Failure](err)
	switch {
	case err == nil:
		r.noteSends()
	case isFailure:
		r.note("%s fails on attempt %d: %s", a.Route.Name, a.In.Attempt, brief(failure.Error()))
	case !errors.Is(err, worker.ErrNotMine) && !errors.Is(err, worker.ErrNotRun):
		r.note("%s cannot finish: %s", a.Route.Name, brief(err.Error()))
	}
	return err
}

func (r *run) setAttempt(a *worker.Attempt) {
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	r.attempt, r.isStateNoted, r.areSendsNoted = a, false, false
}

func (r *run) noteDelivery(d transport.Delivery) {
	if d.Count > 1 {
		r.note("takes %s again", wire(d.Body))
	} else {
		r.note("takes %s", wire(d.Body))
	}
}

// noteState notes a step's result once it has one. It is called before each
// driver call, so that the line comes before those of other workers.
func (r *run) noteState() {
	r.w.mu.Lock()
	defer r.w.mu.Unlock()
	if r.attempt == nil || r.isStateNoted {
		return
	}
	switch report, name := &r.attempt.Report, r.attempt.Route.Name; {
	case report.IsDuplicate:
		r.w.addNote(r.process, "%s has handled it before", name)
	case report.IsLate:
		r.w.addNote(r.process, "%s %s has already ended", name, report.Instance)
	case report.Status != "":
		r.w.addNote(r.process, "%s %s is %s %s", name, report.Instance, report.Status, brief(report.Data))
	default:
		return
	}
	r.isStateNoted = true
}

// noteSends records the running route's sends as they leave.
func (r *run) noteSends() {
	if r == nil {
		return
	}
	w := r.w
	w.mu.Lock()
	defer w.mu.Unlock()
	if r.attempt == nil || r.areSendsNoted || r.isDead || len(r.attempt.Report.Sends) == 0 {
		return
	}
	r.areSendsNoted = true
	for _, s := range r.attempt.Report.Sends {
		e := s.Envelope
		switch {
		case e == nil:
			w.addNote(r.process, "uses a token to %s a message", s.Kind)
			continue
		case s.Kind == collect.Defer:
			w.addNote(r.process, "defers %s", labelOf(e))
		case e.DueAt.After(time.Now()):
			w.addNote(r.process, "%s %s to %s, due in %s %s", verb(s.Kind == collect.ToTopic), labelOf(e), s.To, span(time.Until(e.DueAt)), brief(e.Data))
		default:
			w.addNote(r.process, "%s %s to %s %s", verb(s.Kind == collect.ToTopic), labelOf(e), s.To, brief(e.Data))
		}
		w.sends = append(w.sends, s)
	}
}

func (w *World) noteOwnSend(_ context.Context, m *bus.Outgoing) error {
	body, _ := codec.Encode(m.Message) // it has been encoded once already
	if raw, isRaw := m.Message.(bus.Raw); isRaw {
		body = raw.Body
	}
	w.note(nil, "%s %s to %s %s", verb(m.Topic != ""), label{m.ID, m.Type}, cmp.Or(m.Service, m.Topic), brief(body))
	return nil
}

func verb(isEvent bool) string {
	if isEvent {
		return "publishes"
	}
	return "sends"
}
