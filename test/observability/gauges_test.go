package observability

import (
	"context"
	"testing"
	"time"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestGaugesShowTheBacklogAndClientsCountTheirSends(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		reader := sdk.NewManualReader()
		provider := sdk.NewMeterProvider(sdk.WithReader(reader))
		c := r.Container("notes", handlers.WithMeterProvider(provider), handlers.WithConcurrency(1))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, note) error {
			time.Sleep(2 * time.Minute)
			return nil
		})
		r.Start(c)
		client := r.Client(sendonly.WithMeterProvider(provider))
		for _, delay := range []time.Duration{0, 0, 10 * time.Second, time.Hour} {
			r.Must(client.Send(r.Context(), note{}, "notes", bus.After(delay)))
		}
		if client.Send(r.Context(), note{}, "temporary-gone") == nil {
			t.Error("a send to a missing temporary queue worked")
		}
		r.Enqueue("notes-poison", []byte("{}"))
		time.Sleep(time.Minute)

		gauges := func() map[string]float64 {
			var all metricdata.ResourceMetrics
			r.Must(reader.Collect(r.Context(), &all))
			values := map[string]float64{}
			for _, m := range all.ScopeMetrics[0].Metrics {
				if gauge, isGauge := m.Data.(metricdata.Gauge[float64]); isGauge {
					values[m.Name] = gauge.DataPoints[0].Value
				}
			}
			return values
		}
		rig.Equal(r, "the gauges", gauges(), map[string]float64{
			"sagabus.queue.messages": 4, "sagabus.queue.due": 1, "sagabus.queue.scheduled": 1, "sagabus.queue.oldest_due": 50,
			"sagabus.queue.limited": 0, "sagabus.queue.poison": 1, "sagabus.handler.longest_running": 60,
		})
		rig.Equal(r, "the client's counts", client.Stats(), sendonly.Stats{Sent: 4, Failed: 1})
		rig.Equal(r, "its metric", totals(r, reader, "messaging.client.sent.messages", "messaging.destination.name"), map[string]float64{"notes": 4, "": 1})
		r.Stop(c)
		rig.Equal(r, "the gauges after the stop", len(gauges()), 0)
	})
}
