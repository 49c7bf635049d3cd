package worker

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/bodies"
)

// notePart keeps what an attempt adds to a join in the message, where it outlasts a
// requeue and the poison queue.
func (m *message) notePart(a *Attempt, err error) {
	if m.env.Part == nil {
		return
	}
	if a.IsReported {
		m.env.Part = nil
		return
	}
	if err != nil {
		a.dues.Sent = 0 // they may never leave, but a run that was started does go on
	}
	m.env.Part = m.env.Part.With(a.dues)
}

// reportPart is the receipt of a message that a join waits for.
func (m *message) reportPart(ctx context.Context, v verdict) error {
	in := m.env
	if in.Part == nil || m.readsPoison() {
		return nil
	}
	report := envelope.PartReport{Part: *in.Part, ID: in.ID, Type: in.Type, Service: m.Service}
	switch {
	case v.outcome == Handled:
	case v.outcome == Expired && in.Part.IsReply:
		report.Error = fmt.Sprintf("its reply %.200s is lost: %s", in.Type, m.whyDropped())
	case v.outcome == Expired:
		report.Error = m.whyDropped()
	case v.outcome == Poisoned && !in.Part.IsReply:
		report.Error = v.failure.Error
	default:
		// Another copy reports. A poisoned reply does when it is retried: until then
		// the parent has not handled it.
		return nil
	}
	c := &collect.Collector{Sender: m.Sender, In: &collect.Incoming{Envelope: in}}
	err := c.Notify(in.Part.Service, in.Part.Run, SagaRoute(in.Part.Run.Saga), envelope.TypePartReport, report)
	return m.sendOwn(ctx, c, err, "a join could not be told that its part has ended")
}

var errDeleted = errors.New("an operator deleted the message from the poison queue")

// ReportDeleted tells a join that a poison message will never be retried. The join still
// waits for it if it is a reply, or if a broker or an older build set it aside.
func (w *Worker) ReportDeleted(ctx context.Context, wire []byte) error {
	if e, err := bodies.Parse(w.Backend, wire); err == nil {
		return (&message{Worker: w, env: e, notRun: errDeleted}).reportPart(ctx, verdict{outcome: Expired})
	}
	return nil
}

// IsOfAnotherPart reports whether a record was left by another part with this one's id.
// That part's own message sees to its sends. They lead back to the parent, whose step may
// be the one that forked this part, so a replay from here could go round for ever.
func (a *Attempt) IsOfAnotherPart(r *outbox.Record) bool {
	p := a.In.Envelope.Part
	return p != nil && r.Dues.From != "" && !p.Caused(r.Dues.From)
}
