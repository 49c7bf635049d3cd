package collect

import (
	"context"
	"strings"

	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// continueTrace puts an outgoing message into the trace that caused it. A
// service that records no spans passes the incoming message's trace on, even if its
// host has put a span of its own into the context.
func (c *Collector) continueTrace(e *envelope.Envelope) {
	if c.In != nil {
		e.TraceParent, e.TraceState = c.In.Envelope.TraceParent, c.In.Envelope.TraceState
	}
	ctx := c.context()
	if span := trace.SpanContextFromContext(ctx); span.IsValid() && (e.TraceParent == "" || strings.Contains(e.TraceParent, span.TraceID().String())) {
		SetTrace(ctx, e)
	}
}

// SetTrace makes the context's span the parent of a message.
func SetTrace(ctx context.Context, e *envelope.Envelope) {
	carrier := propagation.MapCarrier{}
	propagation.TraceContext{}.Inject(ctx, carrier)
	e.TraceParent, e.TraceState = carrier["traceparent"], carrier["tracestate"]
}

// TraceOf returns a message's parent, which is invalid if it has none or a
// malformed one.
func TraceOf(e *envelope.Envelope) trace.SpanContext {
	if e.TraceParent == "" {
		return trace.SpanContext{}
	}
	carrier := propagation.MapCarrier{"traceparent": e.TraceParent, "tracestate": e.TraceState}
	return trace.SpanContextFromContext(propagation.TraceContext{}.Extract(context.Background(), carrier))
}
