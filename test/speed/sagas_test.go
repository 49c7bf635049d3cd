package speed

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

type (
	growingData     struct{}
	growingInstance = saga.Instance[growingData]

	growingStart   struct{ Key string }
	growingTimeout struct{}
	growingNews    struct{ Text string }
)

// growingSaga runs one function for its starters, and another for all else.
type growingSaga struct {
	start func(*growingInstance) error
	other func()
}

func (g growingSaga) Define(d *saga.Definition[growingData]) {
	saga.StartedBy(d, func(m growingStart) string { return m.Key }, func(_ context.Context, s *growingInstance, _ growingStart) error { return g.start(s) })
	saga.OnTimeout(d, func(context.Context, *growingInstance, growingTimeout) error { return nil })
	saga.OnGroup(d, func(growingNews) string { return "all" }, func(context.Context, *growingInstance, growingNews) error {
		g.other()
		return nil
	})
}

// sagaAtTwoSizes runs a benchmark on the embedded file at n and at ten times that.
func sagaAtTwoSizes(b *testing.B, n int, run func(b *testing.B, be *backend.Backend, n int)) {
	for _, size := range []int{scaled(n), 10 * scaled(n)} {
		b.Run(strconv.Itoa(size), func(b *testing.B) {
			open := onSQLite.start(b)
			repeat(b, func() { run(b, open(), size) })
		})
	}
}

func (g growingSaga) container(be *backend.Backend, opts ...handlers.Option) *handlers.HandlersContainer {
	c := workload.Container(be, workload.Inbox, opts...)
	saga.Register(c, "growing", g)
	return c
}

func reportEach(b *testing.B, unit string, n int, took time.Duration) {
	b.ReportMetric(float64(took.Microseconds())/float64(n), "µs/"+unit)
}

// Each step adds one undo, up to the limit.
func BenchmarkSagaUndos(b *testing.B) {
	sagaAtTwoSizes(b, 100, func(b *testing.B, be *backend.Backend, n int) {
		c := growingSaga{start: func(s *growingInstance) error { return s.Compensate(workload.Message{}, "undoer") }}.container(be)
		reportEach(b, "undo", n, workload.Timed(n, func() {
			for range n {
				workload.Must(b, c.Invoke(b.Context(), growingStart{"k"}))
			}
		}).Took)
	})
}

func settingTimeouts(n int) growingSaga {
	return growingSaga{start: func(s *growingInstance) (err error) {
		for i := range n {
			err = errors.Join(err, s.SetTimeout(growingTimeout{}, 0, saga.TimeoutName(strconv.Itoa(i))))
		}
		return err
	}}
}

// One step sets the timeouts, up to the limit, and then they all fire.
func BenchmarkSagaTimeouts(b *testing.B) {
	sagaAtTwoSizes(b, 100, func(b *testing.B, be *backend.Backend, n int) {
		c := settingTimeouts(n).container(be)
		reportEach(b, "set", n, workload.Timed(n, func() { workload.Must(b, c.Invoke(b.Context(), growingStart{"k"})) }).Took)
		reportEach(b, "fired", n, workload.Work(b, c, n))
	})
}

func BenchmarkSagaTimeoutsPastTheLimit(b *testing.B) {
	sagaAtTwoSizes(b, 5000, func(b *testing.B, be *backend.Backend, n int) {
		n = max(n, 1001)
		c := settingTimeouts(n).container(be)
		reportEach(b, "refused", n, workload.Timed(n, func() {
			if err := c.Invoke(b.Context(), growingStart{"k"}); !strings.Contains(fmt.Sprint(err), "pending timeouts") {
				b.Fatalf("the step was not refused: %v", err)
			}
		}).Took)
	})
}

// One message of 5 MB goes to every member of a group.
func BenchmarkSagaGroup(b *testing.B) {
	sagaAtTwoSizes(b, 10, func(b *testing.B, be *backend.Backend, n int) {
		var began time.Time
		var first time.Duration
		c := growingSaga{
			start: func(s *growingInstance) error { return s.JoinGroup("all") },
			other: sync.OnceFunc(func() { first = time.Since(began) }),
		}.container(be, handlers.WithMemoryBudget(*budget*megabyte))
		workload.Parallel(b, n, func(i int) error { return c.Invoke(b.Context(), growingStart{strconv.Itoa(i)}) })
		workload.Must(b, sendonly.New(be).Send(b.Context(), growingNews{strings.Repeat("x", 5*megabyte)}, workload.Inbox))
		reportPeaks(b, func() {
			began = time.Now()
			reportEach(b, "member", n, workload.Work(b, c, 1+n))
		})
		b.ReportMetric(float64(first.Milliseconds()), "ms-to-first")
	})
}
