// Package telemetry reports a worker's runs to OpenTelemetry.
package telemetry

import (
	"context"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/spans"
)

const (
	handlerKey  = attribute.Key("sagabus.handler")
	attemptKey  = attribute.Key("sagabus.attempt")
	outcomeKey  = attribute.Key("sagabus.outcome")
	sagaKey     = attribute.Key("sagabus.saga.name")
	instanceKey = attribute.Key("sagabus.saga.instance")
	statusKey   = attribute.Key("sagabus.saga.status")
)

// Tracer is the observer that makes a span of each run.
type Tracer struct {
	tracer  trace.Tracer
	service string
}

// NewTracer returns the tracer of a service.
func NewTracer(provider trace.TracerProvider, service string) *Tracer {
	return &Tracer{tracer: spans.Tracer(provider), service: service}
}

// start continues the message's trace. A span that is around the delivery, such
// as a host's request, is then a link.
func (t *Tracer) start(ctx context.Context, e *envelope.Envelope, more ...attribute.KeyValue) (context.Context, trace.Span) {
	opts := []trace.SpanStartOption{
		trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(spans.Operation(spans.Process, t.service)...), trace.WithAttributes(spans.Message(e)...), trace.WithAttributes(more...),
	}
	sender := collect.TraceOf(e)
	if sender.IsValid() {
		opts = append(opts, trace.WithLinks(trace.Link{SpanContext: sender}))
		if around := trace.SpanContextFromContext(ctx); around.IsValid() {
			opts = append(opts, trace.WithLinks(trace.Link{SpanContext: around}))
		}
		ctx = trace.ContextWithRemoteSpanContext(ctx, sender)
	}
	ctx, span := t.tracer.Start(ctx, spans.Name(spans.Process, t.service), append(opts, spans.NewTrace(e)...)...)
	if !sender.IsValid() {
		collect.SetTrace(ctx, e) // so that retries and other handlers join this trace
	}
	return ctx, span
}

// Run traces a run. A wait is no error, and shows as an event.
func (t *Tracer) Run(ctx context.Context, a *worker.Attempt, run func(context.Context) error) error {
	ctx, span := t.start(ctx, a.In.Envelope, handlerKey.String(a.Route.Name), attemptKey.Int(a.In.Attempt))
	defer span.End()
	err := run(ctx)
	if !span.IsRecording() {
		return err
	}
	outcome := a.OutcomeOf(err)
	span.SetAttributes(outcomeKey.String(string(outcome)))
	if a.Report.Saga != "" {
		span.SetAttributes(sagaKey.String(a.Report.Saga), instanceKey.String(a.Report.Instance))
	}
	if a.Report.Status != "" {
		span.SetAttributes(statusKey.String(a.Report.Status))
	}
	switch outcome {
	case worker.Failed, worker.Poisoned:
		spans.Fail(span, err)
	case worker.Waiting:
		span.AddEvent("wait", trace.WithAttributes(attribute.String("sagabus.reason", envelope.ErrorText(err))))
	}
	return err
}

// Delivered has nothing to add to the spans of the attempts.
func (*Tracer) Delivered(context.Context, *envelope.Envelope) {}

// Notice ends the trace of a message that reached no handler.
func (t *Tracer) Notice(ctx context.Context, e *envelope.Envelope, outcome worker.Outcome, why envelope.Failure) {
	if why.Handler != "" {
		return
	}
	_, span := t.start(ctx, e, outcomeKey.String(string(outcome)))
	if outcome == worker.Poisoned {
		span.SetAttributes(attribute.String("error.type", "refused"))
		span.SetStatus(codes.Error, why.Error)
	}
	span.End()
}
