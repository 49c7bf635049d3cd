package speed

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// sessionPatience ends a measurement that is far off its target. The metric
// "%-handled" then tells how far it got.
const sessionPatience = 40 * time.Second

type booking struct{ Number int }

// atTwoSizes runs a benchmark on the embedded file, at a size and at ten times that.
func atTwoSizes(b *testing.B, size int, run func(b *testing.B, be *backend.Backend, n int)) {
	for _, n := range []int{scaled(size), 10 * scaled(size)} {
		b.Run(strconv.Itoa(n), func(b *testing.B) {
			open := onSQLite.start(b)
			repeat(b, func() { run(b, open(), n) })
		})
	}
}

// sendBacklog sends one by one, as many separate requests would.
func sendBacklog(b *testing.B, be *backend.Backend, n int) {
	client, began := sendonly.New(be), time.Now()
	for i := range n {
		workload.Must(b, client.Send(b.Context(), booking{i}, "bookings", bus.InSession("busy")))
	}
	b.ReportMetric(float64(n)/time.Since(began).Seconds(), "sends/s")
}

// timeBookings starts a service, calls begin, and measures until n bookings count.
func timeBookings(b *testing.B, be *backend.Backend, n int, begin func(), counts func(*bus.Bus, booking) bool) (handled int, took time.Duration) {
	var count atomic.Int64
	done := make(chan struct{})
	c := handlers.NewContainer("bookings", handlers.WithBackend(be))
	handlers.RegisterFunc(c, func(_ context.Context, in *bus.Bus, m booking) error {
		if counts(in, m) && count.Add(1) == int64(n) {
			close(done)
		}
		return nil
	})
	began := time.Now()
	workload.Must(b, c.Start(b.Context()))
	begin()
	select {
	case <-done:
	case <-time.After(sessionPatience):
	}
	handled, took = int(count.Load()), time.Since(began)
	workload.Must(b, c.Stop(b.Context()))
	b.ReportMetric(100*float64(handled)/float64(n), "%-handled")
	return handled, took
}

// BenchmarkSessionDrain works off one session's backlog with an empty handler.
func BenchmarkSessionDrain(b *testing.B) {
	atTwoSizes(b, 1000, func(b *testing.B, be *backend.Backend, n int) {
		sendBacklog(b, be, n)
		var next atomic.Int64
		handled, took := timeBookings(b, be, n, func() {}, func(_ *bus.Bus, m booking) bool {
			if want := next.Add(1) - 1; int64(m.Number) != want {
				b.Errorf("got booking %d, want %d", m.Number, want)
			}
			return true
		})
		b.ReportMetric(float64(handled)/took.Seconds(), "msgs/s")
	})
}

// BenchmarkSessionNeighbour measures how long a session's one message waits behind
// another session's backlog, whose handler takes 50 ms.
func BenchmarkSessionNeighbour(b *testing.B) {
	atTwoSizes(b, 5000, func(b *testing.B, be *backend.Backend, n int) {
		sendBacklog(b, be, n)
		send := func() {
			workload.Must(b, sendonly.New(be).Send(b.Context(), booking{}, "bookings", bus.InSession("other")))
		}
		_, took := timeBookings(b, be, 1, send, func(in *bus.Bus, _ booking) bool {
			isOther := in.Message().Session == "other"
			if !isOther {
				time.Sleep(50 * time.Millisecond)
			}
			return isOther
		})
		b.ReportMetric(took.Seconds()*1000, "ms-waited")
	})
}

// bookingFan is a saga whose one step sends as many bookings as its message says.
type bookingFan struct{ options func(i int) []bus.Option }

func (f bookingFan) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(booking) string { return "fan" }, func(_ context.Context, s *saga.Instance[int], m booking) error {
		for i := range m.Number {
			if err := s.Send(booking{i}, "bookings", f.options(i)...); err != nil {
				return err
			}
		}
		return nil
	})
}

// BenchmarkSessionFanOut measures from the start of one step until all its sends are handled.
func BenchmarkSessionFanOut(b *testing.B) {
	for _, kind := range []struct {
		name    string
		options func(i int) []bus.Option
	}{
		{"plain", func(int) []bus.Option { return nil }},
		{"one-key", func(int) []bus.Option { return []bus.Option{bus.InSession("busy")} }},
		{"many-keys", func(i int) []bus.Option { return []bus.Option{bus.InSession(fmt.Sprint("key-", i))} }},
	} {
		b.Run(kind.name, func(b *testing.B) {
			atTwoSizes(b, 2000, func(b *testing.B, be *backend.Backend, n int) {
				source := handlers.NewContainer("source", handlers.WithBackend(be))
				saga.Register(source, "fan", bookingFan{kind.options})
				workload.Must(b, source.Start(b.Context()))
				send := func() { workload.Must(b, sendonly.New(be).Send(b.Context(), booking{n}, "source")) }
				_, took := timeBookings(b, be, n, send, func(*bus.Bus, booking) bool { return true })
				b.ReportMetric(took.Seconds(), "s")
				ctx, cancel := context.WithTimeout(b.Context(), time.Second)
				defer cancel()
				_ = source.Stop(ctx) // a step that is still sending has shown in the metrics
			})
		})
	}
}
