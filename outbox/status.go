package outbox

import (
	"context"
	"errors"
	"iter"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/internal/send/relay"
	"github.com/sagabus/sagabus/internal/send/spans"
)

// ErrRefused is returned by [Outbox.Close] if the back end has refused one of the
// outbox's messages for good.
var ErrRefused = relay.ErrRefused

// Status counts the messages of this bus in the table, from every process.
type Status struct {
	// Unsent messages will leave by themselves, and Refused ones will not.
	Unsent, Refused int
	// Oldest is when the oldest unsent message was written, or zero.
	Oldest time.Time
}

// Status reads the table.
func (o *Outbox[Tx]) Status(ctx context.Context) (Status, error) {
	s, err := o.inbox.Status(ctx)
	return Status(s), err
}

// BusName returns what the tables' column bus holds for this bus. See [WithBusName].
func (o *Outbox[Tx]) BusName() string { return o.inbox.Bus }

// Refusal is a message that the back end has refused for good.
type Refusal struct {
	// Row is its id in the table.
	Row                       int64
	Destination, Type, Reason string
	SentAt                    time.Time
}

// Refused lists the refused messages, oldest first. An error ends the list.
func (o *Outbox[Tx]) Refused(ctx context.Context) iter.Seq2[Refusal, error] {
	const pageSize = 500
	return func(yield func(Refusal, error) bool) {
		for after := int64(0); ; {
			page, err := o.inbox.Refused(ctx, after, pageSize)
			if err != nil {
				yield(Refusal{}, err)
				return
			}
			for _, r := range page {
				if after = r.Row; !yield(Refusal(r), nil) {
					return
				}
			}
			if len(page) < pageSize {
				return
			}
		}
	}
}

// Retry has the relay send a refused message again. It has lost its place in its session.
func (o *Outbox[Tx]) Retry(ctx context.Context, row int64) error { return o.inbox.Retry(ctx, row) }

// Discard deletes a refused message.
func (o *Outbox[Tx]) Discard(ctx context.Context, row int64) error { return o.inbox.Discard(ctx, row) }

// Reseal stores this bus's rows and marks under the back end's first key, and returns how
// many it rewrote. Call it before you drop an old key. It is safe beside running services.
func (o *Outbox[Tx]) Reseal(ctx context.Context) (int, error) { return o.inbox.Reseal(ctx) }

func measure(provider metric.MeterProvider, t *relay.Table) (stop func() error, err error) {
	if provider == nil {
		return func() error { return nil }, nil
	}
	meter := provider.Meter(spans.Scope, metric.WithSchemaURL(spans.SchemaURL))
	unsent, unsentErr := meter.Int64ObservableGauge("sagabus.outbox.unsent", metric.WithUnit("{message}"), metric.WithDescription("Committed messages that have not left the outbox."))
	refused, refusedErr := meter.Int64ObservableGauge("sagabus.outbox.refused", metric.WithUnit("{message}"), metric.WithDescription("Messages in the outbox that the back end has refused."))
	age, ageErr := meter.Float64ObservableGauge("sagabus.outbox.oldest.age", metric.WithUnit("s"), metric.WithDescription("Age of the oldest unsent message in the outbox."))
	if err := errors.Join(unsentErr, refusedErr, ageErr); err != nil {
		return nil, err
	}
	bus := metric.WithAttributes(attribute.String("sagabus.bus", t.Bus))
	registration, err := meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		s, err := t.Status(ctx)
		if err != nil {
			return err
		}
		var waited time.Duration
		if s.Unsent > 0 {
			waited = max(time.Since(s.Oldest), 0)
		}
		o.ObserveInt64(unsent, int64(s.Unsent), bus)
		o.ObserveInt64(refused, int64(s.Refused), bus)
		o.ObserveFloat64(age, waited.Seconds(), bus)
		return nil
	}, unsent, refused, age)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}
