package sendonly

import (
	"context"
	"fmt"
	"sync/atomic"

	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/spans"
)

// WithMeterProvider counts the client's sends and their failures in the OpenTelemetry
// counter messaging.client.sent.messages. By default, and with nil, only [Client.Stats] does.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.metrics = p } }

// Stats counts the messages and events that a client has handed to its back end. One
// that was refused before, such as for a bad name, is in neither count. It may gain fields.
type Stats struct{ Sent, Failed int64 }

// Stats returns the counts since [New].
func (c *Client) Stats() Stats {
	return Stats{Sent: c.counters.sent.Load(), Failed: c.counters.failed.Load()}
}

type counters struct {
	sent, failed atomic.Int64
	// metric is nil without a provider.
	metric metric.Int64Counter
}

func (c *counters) reportTo(p metric.MeterProvider) (err error) {
	if p == nil {
		return nil
	}
	if c.metric, err = spans.SentCounter(p); err != nil {
		return fmt.Errorf("the provider given to sendonly.WithMeterProvider refused an instrument: %w", err)
	}
	return nil
}

// dispatch carries out sends and counts them.
func (c *Client) dispatch(ctx context.Context, sends ...collect.Send) []error {
	outcomes := dispatch.Each(ctx, c.backend, sends)
	for i, s := range sends {
		switch {
		case s.Kind != collect.ToService && s.Kind != collect.ToTopic:
		case outcomes[i] == nil:
			c.counters.sent.Add(1)
		default:
			c.counters.failed.Add(1)
		}
	}
	if c.counters.metric != nil {
		spans.CountSends(ctx, c.counters.metric, sends, outcomes)
	}
	return outcomes
}
