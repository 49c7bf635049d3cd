package speed

import (
	"context"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// BenchmarkLimits has three containers work off twenty seconds' backlog with handlers of 200 ms.
func BenchmarkLimits(b *testing.B) {
	for _, l := range []handlers.Limit{{Name: "rate", Rate: 20, Per: time.Second}, {Name: "cap", Concurrent: 4}} {
		b.Run(l.Name, func(b *testing.B) {
			each(b, everywhere, func(b *testing.B, _ target, be *backend.Backend) { useLimit(b, be, l, scaled(400)) })
		})
	}
}

func useLimit(b *testing.B, be *backend.Backend, l handlers.Limit, n int) {
	const takes, perSecond = 200 * time.Millisecond, 20
	client := sendonly.New(be)
	for i := range n {
		workload.Must(b, client.Send(b.Context(), booking{i}, "bookings"))
	}
	var mu sync.Mutex
	var starts []time.Time
	running, peak, ended, done := 0, 0, 0, make(chan time.Time, 1)
	for range 3 {
		c := handlers.NewContainer("bookings", handlers.WithBackend(be))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, booking) error {
			mu.Lock()
			starts, running, peak = append(starts, time.Now()), running+1, max(peak, running+1)
			mu.Unlock()
			time.Sleep(takes)
			mu.Lock()
			defer mu.Unlock()
			if running, ended = running-1, ended+1; ended == n {
				done <- time.Now()
			}
			return nil
		}, handlers.Limited(l))
		workload.Must(b, c.Start(b.Context()))
		defer func() { workload.Must(b, c.Stop(b.Context())) }()
	}
	end := <-done
	mu.Lock()
	defer mu.Unlock()
	busiest, first := 0, 0
	for i, at := range starts {
		for at.Sub(starts[first]) >= time.Second {
			first++
		}
		busiest = max(busiest, i-first+1)
	}
	if l.Rate > 0 && busiest > l.Rate || l.Concurrent > 0 && peak > l.Concurrent {
		b.Errorf("%d started in one second and %d ran at once", busiest, peak)
	}
	b.ReportMetric(100*float64(n)/perSecond/end.Sub(starts[0]).Seconds(), "%-used")
	b.ReportMetric(float64(busiest), "most-starts/s")
	b.ReportMetric(float64(peak), "most-at-once")
}
