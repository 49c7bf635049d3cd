package handlers_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"time"

	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/history"
)

type WeighParcel struct{ Grams int }

func weighParcel(_ context.Context, b *bus.Bus, m WeighParcel) error {
	b.Logger().Info("weighed", "grams", m.Grams)
	return b.Send(m, "billing")
}

func ExampleWithHistory() {
	ctx := context.Background()
	b, done := demo.Backend()
	defer done()

	c := handlers.NewContainer("shipping", handlers.WithBackend(b),
		handlers.WithHistory(handlers.HistoryRetention(48*time.Hour), handlers.HistoryWithoutBodies()))
	handlers.RegisterFunc(c, weighParcel)
	demo.Check(c.Invoke(ctx, WeighParcel{Grams: 750}, bus.WithID("parcel-42")))
	demo.Check(c.Stop(ctx))

	// This is what "sagabus trace parcel-42" and the dashboard read.
	for _, run := range demo.Must(history.Conversation(ctx, seam.Open(b), "parcel-42", 0)) {
		fmt.Println(run.Service, run.Outcome, run.Logs[0].Text, run.Logs[0].Attrs, run.Sends[0].To)
	}
	// Output: shipping handled weighed [{grams 750}] billing
}

func ExampleWithTracerProvider() {
	b, done := demo.Backend()
	defer done()
	spans := tracetest.NewSpanRecorder() // a program has an exporter here
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))

	c := handlers.NewContainer("shipping", handlers.WithBackend(b), handlers.WithTracerProvider(provider))
	handlers.RegisterFunc(c, weighParcel)
	defer demo.Start(c)()
	demo.Check(c.Invoke(context.Background(), WeighParcel{Grams: 750}))

	for _, span := range spans.Started() {
		fmt.Println(span.SpanKind(), span.Name())
	}
	// Output:
	// consumer process shipping
	// producer send billing
}

func ExampleWithMeterProvider() {
	b, done := demo.Backend()
	defer done()
	reader := sdkmetric.NewManualReader() // a program has an exporter here
	provider := sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))

	c := handlers.NewContainer("shipping", handlers.WithBackend(b), handlers.WithMeterProvider(provider))
	handlers.RegisterFunc(c, weighParcel)
	defer demo.Start(c)()
	demo.Check(c.Invoke(context.Background(), WeighParcel{Grams: 750}))

	var all metricdata.ResourceMetrics
	demo.Check(reader.Collect(context.Background(), &all))
	for _, m := range all.ScopeMetrics[0].Metrics {
		fmt.Println(m.Name)
	}
	// Unordered output:
	// messaging.process.duration
	// messaging.client.sent.messages
	// sagabus.queue.messages
	// sagabus.queue.due
	// sagabus.queue.scheduled
	// sagabus.queue.limited
	// sagabus.queue.oldest_due
	// sagabus.queue.poison
	// sagabus.handler.longest_running
}

func ExampleHealth() {
	b, done := demo.Backend()
	defer done()
	c := handlers.NewContainer("shipping", handlers.WithBackend(b))
	handlers.RegisterFunc(c, weighParcel)

	mux := http.NewServeMux()
	mux.Handle("GET /ready", handlers.Health(c))

	probe := func() {
		answer := httptest.NewRecorder()
		mux.ServeHTTP(answer, httptest.NewRequest(http.MethodGet, "/ready", nil))
		fmt.Print(answer.Code, " ", answer.Body)
	}
	probe()
	defer demo.Start(c)()
	probe()
	// Output:
	// 503 shipping: not running
	// 200 shipping: ready
}
