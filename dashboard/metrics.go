package dashboard

import (
	"bytes"
	"fmt"
	"net/http"
	"strconv"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// gauge is one family of metrics. Its value is nil where the back end does not tell.
type gauge struct {
	name, help string
	value      func(inspect.Service) *float64
}

func told[T ~int | ~float64](n *T) *float64 {
	if n == nil {
		return nil
	}
	return new(float64(*n))
}

var gauges = []gauge{
	{"sagabus_queue_messages", "Messages in the service's queue.", func(s inspect.Service) *float64 { return told(&s.Messages) }},
	{"sagabus_queue_due", "Messages that wait for a process.", func(s inspect.Service) *float64 { return told(s.Due) }},
	{"sagabus_queue_scheduled", "Messages that wait for their time or their next attempt.", func(s inspect.Service) *float64 { return told(s.Scheduled) }},
	{"sagabus_queue_oldest_due_seconds", "How long the first due message has waited.", func(s inspect.Service) *float64 { return told(s.OldestDue) }},
	{"sagabus_queue_limited", "Messages that wait in the store for a rate or a cap.", func(s inspect.Service) *float64 { return told(s.Limited) }},
	{"sagabus_queue_poison", "Messages in the service's poison queue.", func(s inspect.Service) *float64 { return told(&s.Poison) }},
	{"sagabus_handler_longest_running_seconds", "How long the slowest running handler has run.", func(s inspect.Service) *float64 { return told(s.LongestRunning) }},
	{"sagabus_service_paused", "1 while an operator has paused the service.", func(s inspect.Service) *float64 {
		if s.IsPaused() {
			return new(1.0)
		}
		return new(0.0)
	}},
}

// Metrics returns the gauges of every service in Prometheus's text format. They are read
// from the back end at each request, so a service that is down still has them. If the
// back end fails, the status is 503. [WithHosts] and [WithServices] apply as for [New].
func Metrics(b *backend.Backend, opts ...Option) http.Handler {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	inspector := inspect.New(seam.Open(b), c.services...)
	return c.guard(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		services, err := inspector.Services(r.Context())
		if err != nil {
			http.Error(w, "The back end could not be read: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		var text bytes.Buffer
		for _, g := range gauges {
			fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s gauge\n", g.name, g.help)
			for _, s := range services {
				// Temporary queues come and go, and each would be a series of its own.
				if value := g.value(s); value != nil && !names.IsTemporary(s.Name) {
					fmt.Fprintf(&text, "%s{service=%q} %s\n", g.name, s.Name, strconv.FormatFloat(*value, 'f', -1, 64))
				}
			}
		}
		w.Header().Set("Content-Type", "text/plain; version=0.0.4; charset=utf-8")
		_, _ = text.WriteTo(w) // the scraper has left
	}))
}
