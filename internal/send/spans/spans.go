// Package spans makes OpenTelemetry spans by the messaging conventions.
package spans

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// Scope names the instrumentation, and SchemaURL its version of the conventions.
const (
	Scope     = "github.com/sagabus/sagabus"
	SchemaURL = "https://opentelemetry.io/schemas/1.45.0"
)

// Tracer returns our tracer of a provider.
func Tracer(p trace.TracerProvider) trace.Tracer {
	return p.Tracer(Scope, trace.WithSchemaURL(SchemaURL))
}

// The operations of the conventions.
const (
	Send    = "send"
	Process = "process"
)

// Name returns the name of a span.
func Name(operation, destination string) string {
	if names.IsTemporary(destination) {
		return operation
	}
	return operation + " " + destination
}

// Operation returns the attributes that spans and metrics share. They have few
// values, so the name of a temporary queue is not among them.
func Operation(operation, destination string) []attribute.KeyValue {
	where := attribute.String("messaging.destination.name", destination)
	if names.IsTemporary(destination) {
		where = attribute.Bool("messaging.destination.temporary", true)
	}
	return []attribute.KeyValue{
		attribute.String("messaging.system.name", "sagabus"),
		attribute.String("messaging.operation.name", operation),
		attribute.String("messaging.operation.type", operation),
		where,
	}
}

// MessageType is the key of a message's wire name.
const MessageType = attribute.Key("sagabus.message.type")

// Message returns the attributes of one message.
func Message(e *envelope.Envelope) []attribute.KeyValue {
	return []attribute.KeyValue{
		attribute.String("messaging.message.id", e.ID),
		attribute.String("messaging.message.conversation_id", collect.Correlation(e)),
		attribute.Int("messaging.message.body.size", max(len(e.Data), e.DataSize)),
		MessageType.String(e.Type),
	}
}

// ErrorType names the Go type of an error's first cause.
func ErrorType(err error) attribute.KeyValue {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return attribute.String("error.type", fmt.Sprintf("%T", err))
}

// Fail marks a span as failed.
func Fail(span trace.Span, err error) {
	span.SetAttributes(ErrorType(err))
	span.SetStatus(codes.Error, envelope.ErrorText(err))
}

// NewTrace returns the options for the first span of a message that begins a
// conversation, and none for any other span.
func NewTrace(e *envelope.Envelope) []trace.SpanStartOption {
	if e.TraceLink == "" || e.TraceParent != "" {
		return nil
	}
	cause := collect.TraceOf(&envelope.Envelope{Attributes: envelope.Attributes{TraceParent: e.TraceLink}})
	return []trace.SpanStartOption{trace.WithNewRoot(), trace.WithLinks(trace.Link{SpanContext: cause})}
}

// Sending holds a span, or nil, for each send of a batch.
type Sending []trace.Span

// StartSending returns copies of the sends, each with a span of its own as its
// parent. The spans come from the provider of the context's span, so a traced
// caller needs no setting and any other pays nothing.
func StartSending(ctx context.Context, sends []collect.Send) ([]collect.Send, Sending) {
	current := trace.SpanFromContext(ctx)
	if !current.IsRecording() {
		return sends, nil
	}
	tracer := Tracer(current.TracerProvider())
	sends, sending := slices.Clone(sends), make(Sending, len(sends))
	for i, s := range sends {
		if s.Kind != collect.ToService && s.Kind != collect.ToTopic {
			continue
		}
		e, parent := *s.Envelope, ctx
		opts := []trace.SpanStartOption{
			trace.WithSpanKind(trace.SpanKindProducer),
			trace.WithAttributes(Operation(Send, s.To)...), trace.WithAttributes(Message(&e)...),
		}
		// A saga may have stored the send during an earlier run, or in another trace.
		if made := collect.TraceOf(&e); made.IsValid() && made.SpanID() != current.SpanContext().SpanID() {
			parent = trace.ContextWithRemoteSpanContext(ctx, made)
			opts = append(opts, trace.WithLinks(trace.Link{SpanContext: current.SpanContext()}))
		}
		opts = append(opts, NewTrace(&e)...)
		parent, sending[i] = tracer.Start(parent, Name(Send, s.To), opts...)
		collect.SetTrace(parent, &e)
		sends[i].Envelope = &e
	}
	return sends, sending
}

// End ends the spans, given the outcome of each send.
func (s Sending) End(outcomes []error) {
	for i, span := range s {
		if span == nil {
			continue
		}
		if outcomes[i] != nil {
			Fail(span, outcomes[i])
		}
		span.End()
	}
}
