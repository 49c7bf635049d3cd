package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/spans"
	"github.com/sagabus/sagabus/internal/store/backlog"
)

// gaugeTimeout keeps a back end that is down from holding up the other metrics.
const gaugeTimeout = 5 * time.Second

type gauges struct {
	worker                                                           *worker.Worker
	messages, due, scheduled, limited, oldestDue, poison, longestRun metric.Float64ObservableGauge
}

// ObserveGauges reports a worker's queues and its slowest handler at each collection,
// until stop is called.
func ObserveGauges(provider metric.MeterProvider, w *worker.Worker) (stop func() error, err error) {
	meter := provider.Meter(spans.Scope, metric.WithSchemaURL(spans.SchemaURL))
	var all []metric.Observable
	gauge := func(name, unit, description string) metric.Float64ObservableGauge {
		g, refusal := meter.Float64ObservableGauge(name, metric.WithUnit(unit), metric.WithDescription(description))
		all, err = append(all, g), errors.Join(err, refusal)
		return g
	}
	g := gauges{
		worker:     w,
		messages:   gauge("sagabus.queue.messages", "{message}", "Messages in the service's queue."),
		due:        gauge("sagabus.queue.due", "{message}", "Messages that wait for a process."),
		scheduled:  gauge("sagabus.queue.scheduled", "{message}", "Messages that wait for their time or their next attempt."),
		limited:    gauge("sagabus.queue.limited", "{message}", "Messages that wait in the store for a rate or a cap."),
		oldestDue:  gauge("sagabus.queue.oldest_due", "s", "How long the first due message has waited."),
		poison:     gauge("sagabus.queue.poison", "{message}", "Messages in the service's poison queue."),
		longestRun: gauge("sagabus.handler.longest_running", "s", "How long the slowest running handler of this process has run."),
	}
	if err != nil {
		return nil, err
	}
	registration, err := meter.RegisterCallback(g.observe, all...)
	if err != nil {
		return nil, err
	}
	return registration.Unregister, nil
}

// observe leaves out what it cannot read. An error would cost the whole collection,
// in the very outage in which the counters matter most.
func (g gauges) observe(ctx context.Context, o metric.Observer) error {
	w := g.worker
	if names.IsTemporary(w.Service) {
		return nil
	}
	attrs := metric.WithAttributes(attribute.String("messaging.destination.name", w.Service))
	report := func(gauge metric.Float64ObservableGauge, value float64) {
		if value >= 0 {
			o.ObserveFloat64(gauge, value, attrs)
		}
	}
	var longest time.Duration
	if since := w.BusySince(); !since.IsZero() {
		longest = time.Since(since)
	}
	report(g.longestRun, longest.Seconds())

	ctx, cancel := context.WithTimeout(ctx, gaugeTimeout)
	defer cancel()
	if counts, b, err := backlog.Measure(ctx, w.Backend, w.Queue); err == nil {
		report(g.messages, float64(counts.Total))
		report(g.due, float64(b.Due))
		report(g.scheduled, float64(b.Scheduled))
		if w.Gate != nil {
			if limited, oldest, err := limits.Count(ctx, w.Backend, w.Service); err == nil {
				if report(g.limited, float64(limited)); limited > 0 && b.OldestDue >= 0 {
					b.OldestDue = max(b.OldestDue, time.Since(oldest))
				}
			}
		}
		report(g.oldestDue, b.OldestDue.Seconds())
	}
	if counts, err := backlog.Count(ctx, w.Backend, w.PoisonQueue); err == nil {
		report(g.poison, float64(counts.Total))
	}
	return nil
}
