package handlers

import (
	"fmt"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/seam"
)

// WithTracerProvider makes an OpenTelemetry span of each handler run and each
// send, in the trace of the incoming message. By default, and with nil, the
// service starts no span and only passes the trace on.
func WithTracerProvider(p trace.TracerProvider) Option {
	return func(c *options) { c.Tracing = p }
}

// WithMeterProvider reports durations, queue waits, retries, poison messages, saga
// outcomes and the queue's backlog as OpenTelemetry metrics. By default, and with nil,
// nothing is measured. Start fails if the provider refuses an instrument.
func WithMeterProvider(p metric.MeterProvider) Option {
	return func(c *options) { c.Metrics = p }
}

// Health returns a handler for readiness probes, with a line of text for each
// container. It answers 200 while all are started and their latest receive
// worked, and 503 before Start, from Stop on, during an outage of the queue, while
// every slot is held by a handler that ignores its time limit, and with no
// containers. It makes no request itself and shows no error's text.
func Health(containers ...*HandlersContainer) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		var text strings.Builder
		status := http.StatusOK
		if len(containers) == 0 {
			status = http.StatusServiceUnavailable
			text.WriteString("no service to report on: pass the containers to handlers.Health\n")
		}
		for _, c := range containers {
			state := "ready"
			if err := seam.Open(c).Health(); err != nil {
				state, status = err.Error(), http.StatusServiceUnavailable
			} else if r := seam.Open(c).Current(); r != nil && r.Worker.Pause.Last() {
				state = "ready, and paused by an operator"
			}
			fmt.Fprintf(&text, "%s: %s\n", seam.Open(c).Name, state)
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.Header().Set("Cache-Control", "no-store")
		w.WriteHeader(status)
		fmt.Fprint(w, text.String())
	})
}
