package spans

import (
	"context"

	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/internal/message/collect"
)

// SentCounter returns the counter that handlers and send-only clients share.
func SentCounter(p metric.MeterProvider) (metric.Int64Counter, error) {
	return p.Meter(Scope, metric.WithSchemaURL(SchemaURL)).Int64Counter("messaging.client.sent.messages",
		metric.WithUnit("{message}"), metric.WithDescription("Messages that handlers and clients tried to send or publish."))
}

// CountSends adds the messages among some sends. Their outcomes are nil if all succeeded.
func CountSends(ctx context.Context, sent metric.Int64Counter, sends []collect.Send, outcomes []error) {
	for i, s := range sends {
		if s.Kind != collect.ToService && s.Kind != collect.ToTopic {
			continue
		}
		attrs := Operation(Send, s.To)
		if i < len(outcomes) && outcomes[i] != nil {
			attrs = append(attrs, ErrorType(outcomes[i]))
		}
		sent.Add(ctx, 1, metric.WithAttributes(attrs...))
	}
}
