package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/spans"
)

// Bucket bounds in seconds. The first are those that the conventions advise.
var (
	durationBounds = []float64{0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10}
	waitBounds     = []float64{0.005, 0.025, 0.1, 0.25, 1, 2.5, 5, 15, 60, 300, 900, 3600}
)

// Meter is the observer that counts and times runs.
type Meter struct {
	worker *worker.Worker

	duration, wait                                    metric.Float64Histogram
	consumed, sent, retries, poisoned, expired, ended metric.Int64Counter
}

// NewMeter returns the meter of a worker.
func NewMeter(provider metric.MeterProvider, w *worker.Worker) (*Meter, error) {
	meter := provider.Meter(spans.Scope, metric.WithSchemaURL(spans.SchemaURL))
	sent, err := spans.SentCounter(provider)
	errs := []error{err}
	histogram := func(name string, bounds []float64, description string) metric.Float64Histogram {
		h, err := meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return h
	}
	counter := func(name, unit, description string) metric.Int64Counter {
		c, err := meter.Int64Counter(name, metric.WithUnit(unit), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	m := &Meter{
		worker:   w,
		duration: histogram("messaging.process.duration", durationBounds, "Duration of processing operation."),
		wait:     histogram("sagabus.queue.wait", waitBounds, "Time from when a message is due until its run begins."),
		consumed: counter("messaging.client.consumed.messages", "{message}", "Deliveries to the service."),
		sent:     sent,
		retries:  counter("sagabus.retries", "{attempt}", "Failed attempts that will be followed by another."),
		poisoned: counter("sagabus.poisoned", "{message}", "Messages moved to the poison queue."),
		expired:  counter("sagabus.expired", "{message}", "Messages dropped because they expired."),
		ended:    counter("sagabus.saga.ended", "{saga}", "Saga runs that completed or aborted."),
	}
	return m, errors.Join(errs...)
}

// about leaves out a type that the service does not know, since senders could
// make any number of them.
func (m *Meter) about(e *envelope.Envelope, handler string) []attribute.KeyValue {
	attrs := spans.Operation(spans.Process, m.worker.Service)
	if m.worker.Routes[e.Type] != nil {
		attrs = append(attrs, spans.MessageType.String(e.Type))
	}
	if handler != "" {
		attrs = append(attrs, handlerKey.String(handler))
	}
	return attrs
}

// Run measures a run.
func (m *Meter) Run(ctx context.Context, a *worker.Attempt, run func(context.Context) error) error {
	began := time.Now()
	err := run(ctx)
	took, outcome := time.Since(began), a.OutcomeOf(err)
	if outcome == worker.Skipped {
		return err
	}
	attrs := m.about(a.In.Envelope, a.Route.Name)
	if waited, isKnown := a.Waited(began); isKnown {
		m.wait.Record(ctx, waited.Seconds(), metric.WithAttributes(attrs...))
	}
	if outcome == worker.Failed && !a.Unqueued {
		m.retries.Add(ctx, 1, metric.WithAttributes(attrs...))
	}
	if attrs = append(attrs, outcomeKey.String(string(outcome))); outcome == worker.Failed || outcome == worker.Poisoned {
		attrs = append(attrs, spans.ErrorType(err))
	}
	m.duration.Record(ctx, took.Seconds(), metric.WithAttributes(attrs...))

	// The write has ended the saga, even if its sends must be tried again.
	if report := a.Report; sagas.Status(report.Status).IsFinal() {
		m.ended.Add(ctx, 1, metric.WithAttributes(append(spans.Operation(spans.Process, a.Service), sagaKey.String(report.Saga), statusKey.String(report.Status))...))
	}
	spans.CountSends(ctx, m.sent, a.Report.Sends, a.Report.SendErrors)
	return err
}

// Delivered counts deliveries.
func (m *Meter) Delivered(ctx context.Context, e *envelope.Envelope) {
	m.consumed.Add(ctx, 1, metric.WithAttributes(m.about(e, "")...))
}

// Notice counts the messages that end unhandled.
func (m *Meter) Notice(ctx context.Context, e *envelope.Envelope, outcome worker.Outcome, why envelope.Failure) {
	var counter metric.Int64Counter
	switch outcome {
	case worker.Poisoned:
		counter = m.poisoned
	case worker.Expired:
		counter = m.expired
	default:
		return
	}
	counter.Add(ctx, 1, metric.WithAttributes(m.about(e, why.Handler)...))
}
