package history

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// maxSends bounds the work on a run that sends more than any record has room for.
const maxSends = 1000

// Recorder is the observer that keeps one service's history.
type Recorder struct {
	*writer
	service string
	// isStarted reports whether the process will call Close before it ends.
	isStarted func() bool
}

// NewRecorder returns a recorder, which the caller closes. The back end's calls
// should wait out short outages.
func NewRecorder(b *storage.Backend, service string, s Settings, isStarted func() bool) *Recorder {
	return &Recorder{writer: newWriter(b, s), service: service, isStarted: isStarted}
}

var sequence atomic.Uint32

// moment is when a run began, among those of this process.
type moment struct {
	time.Time
	sequence uint32
}

func now() moment { return moment{Time: time.Now(), sequence: sequence.Add(1)} }

// Run records a run.
func (r *Recorder) Run(ctx context.Context, a *worker.Attempt, run func(context.Context) error) error {
	// Steps are called in the order of their writes, unlike the runs around them.
	began := now()
	a.OnCall = func() { began = now() }
	kept := &runLog{limit: r.MaxRecordSize / 2}
	if !r.OmitLogs {
		a.Logger = slog.New(logCopier{next: a.Sender.Logger.Handler(), kept: kept})
	}
	err := run(ctx)
	outcome := a.OutcomeOf(err)
	if outcome == worker.Skipped || a.Report.IsErased {
		return err
	}

	record := r.describe(a.In.Envelope, a.In.Body, outcome, began)
	record.Handler, record.Attempt, record.Duration = clipName(a.Route.Name), a.In.Attempt, time.Since(began.Time)
	record.Waited, _ = a.Waited(began.Time)
	record.Logs, record.MoreLogs = kept.read()
	if report := a.Report; report.Saga != "" {
		record.Saga = Saga{Name: report.Saga, Instance: report.Instance, Status: report.Status, Data: r.content(report.Data)}
	}
	if err != nil {
		record.Error = envelope.ErrorText(err)
	} else {
		record.Sends, record.MoreSends = describeSends(a.Report.Sends)
	}
	r.add(record)
	if a.Unqueued && !r.isStarted() {
		r.Flush(ctx)
	}
	return err
}

// Delivered has nothing to add to the records of the attempts.
func (*Recorder) Delivered(context.Context, *envelope.Envelope) {}

// Notice records what happened to a message with no run to show it.
func (r *Recorder) Notice(_ context.Context, e *envelope.Envelope, outcome worker.Outcome, why envelope.Failure) {
	if why.Handler != "" {
		return
	}
	record := r.describe(e, e.Data, outcome, now())
	record.Error = why.Error
	r.add(record)
}

func (r *Recorder) describe(e *envelope.Envelope, body []byte, outcome worker.Outcome, began moment) Record {
	record := Record{
		ID: newID(began, r.process), Service: r.service, Start: began.UTC(), Outcome: outcome,
		Message: Message{
			ID: clipName(e.ID), Type: clipName(e.Type), Source: clipName(e.Source), Topic: clipName(e.Topic),
			CorrelationID: clipName(collect.Correlation(e)), CausationID: clipName(e.CausationID),
			SentAt: e.Time, IsTimeout: isTimeout(e), Body: r.content(body), CauseConversation: clipName(e.CauseConversation),
		},
	}
	if body == nil {
		record.Message.Body.Size = e.DataSize
	}
	if parent := collect.TraceOf(e); parent.IsValid() {
		record.TraceID = parent.TraceID().String()
	}
	return record
}

func (r *Recorder) content(body []byte) Content {
	if r.OmitBodies {
		return content(body, 0)
	}
	return content(body, r.MaxRecordSize/2)
}

// isTimeout tells a message from a saga's run to itself by its having no way back.
func isTimeout(e *envelope.Envelope) bool {
	return e.To.Run != "" && e.Only != "" && e.ReplyTo == "" && e.InReplyTo == "" && !e.DueAt.IsZero()
}

func describeSends(all []collect.Send) (sends []Send, more int) {
	for _, s := range all[:min(len(all), maxSends)] {
		send := Send{Kind: string(s.Kind), To: s.To}
		if s.To == "" {
			send.To = s.Token.Service
		}
		if e := s.Envelope; e != nil {
			send.ID, send.Type, send.DueAt = clipName(e.ID), clipName(e.Type), e.DueAt
			send.BeginsConversation = e.CauseConversation != "" && s.Kind != collect.Defer
			switch {
			case s.Kind != collect.ToService:
			case e.InReplyTo != "":
				send.Kind = "reply"
			case isTimeout(e):
				send.Kind = "timeout"
			}
		}
		sends = append(sends, send)
	}
	return sends, len(all) - len(sends)
}
