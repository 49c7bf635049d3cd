// Package monitor connects tracing, metrics and the history to a service. The
// service knows them only as observers and chores.
package monitor

import (
	"context"
	"errors"
	"fmt"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/ops/telemetry"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Options say what is recorded about a service. Each is nil while it is off.
type Options struct {
	History *history.Settings
	Tracing trace.TracerProvider
	Metrics metric.MeterProvider
}

// Watch has the container report to what the options ask for, each time it starts.
func (o Options) Watch(c *service.Container) {
	c.Observe = o.attach
	if o.History != nil {
		c.Register(service.Declare, func(w *service.Wiring) { w.Fail(o.History.Check()) })
	}
}

// attach adds the tracer first, so that the other observers see its span.
func (o Options) attach(r *service.Ready) error {
	w := r.Worker
	if o.Tracing != nil {
		w.Observers = append(w.Observers, telemetry.NewTracer(o.Tracing, w.Service))
	}
	if o.Metrics != nil {
		meter, err := telemetry.NewMeter(o.Metrics, w)
		var stopGauges func() error
		if err == nil {
			stopGauges, err = telemetry.ObserveGauges(o.Metrics, w)
		}
		if err != nil {
			return fmt.Errorf("the provider given to handlers.WithMeterProvider refused an instrument: %w", err)
		}
		w.Observers = append(w.Observers, meter)
		r.OnClose(func(context.Context) error { return stopGauges() })
	}
	// Every service sweeps, so that the history also goes once nobody writes it.
	sweep := service.Chore{Every: r.Housekeeper.Interval(), Do: func(ctx context.Context) {
		if err := history.Sweep(ctx, w.Backend); err != nil && ctx.Err() == nil && !errors.Is(err, ledger.ErrBusy) {
			w.Backend.Logger.Warn("old history could not be deleted and will be tried again", "error", err)
		}
	}}
	if o.History != nil {
		if !w.Backend.HasStore() {
			return errors.New("handlers.WithHistory needs a store, and this back end has none: set SAGABUS_STORE_URL or pass backend.WithStore")
		}
		recorder := history.NewRecorder(w.Backend, w.Service, *o.History, func() bool { return r.Loop() != nil })
		w.Observers, r.Flush = append(w.Observers, recorder), recorder.Flush
		r.OnClose(func(ctx context.Context) error {
			recorder.Close(ctx)
			return nil
		})
		sweep.Every = min(sweep.Every, o.History.Retention/4)
	}
	r.Chores = append(r.Chores, sweep)
	recordFailures(r)
	return nil
}
