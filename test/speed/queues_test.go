package speed

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/workqueue"
)

// BenchmarkQueueCosts gives the time for each item at a size and at ten times that.
func BenchmarkQueueCosts(b *testing.B) {
	for _, of := range []struct {
		name string
		size int
		run  func(b *testing.B, be *backend.Backend, n int) workload.Result
	}{
		{"jobs", 1000, runJobs},
		{"watch", 1000, watchJobs},
		{"retry-newest-first", 200, retryJobs},
		{"pull", 1000, pulling()},
		{"pull-bare", 1000, pulling(workqueue.WithBare())},
		{"history", 2000, consumeWithHistory},
	} {
		for _, n := range []int{scaled(of.size), 10 * scaled(of.size)} {
			b.Run(fmt.Sprintf("%s/%d", of.name, n), func(b *testing.B) {
				repeat(b, func() {
					// Each poisoned job would log an error.
					be, err := backend.Open(b.Context(), workload.SQLite(b), backend.WithLogger(slog.New(slog.DiscardHandler)))
					workload.Must(b, err)
					defer func() { workload.Must(b, be.Close()) }()
					b.ReportMetric(1e6/of.run(b, be, n).Rate(), "µs/item")
				})
			})
		}
	}
}

// finishJobs adds n jobs that all end with the given error, and runs them.
func finishJobs(b *testing.B, be *backend.Backend, n int, end error) (q *workqueue.Queue[int, int], ids []string, running workload.Result) {
	q = workqueue.New("jobs", func(_ context.Context, i int) (int, error) { return i, end }, workqueue.WithBackend(be))
	ids = make([]string, n)
	workload.Parallel(b, n, func(i int) (err error) {
		ids[i], err = q.Add(b.Context(), i)
		return err
	})
	ctx, stop := context.WithCancel(b.Context())
	ended := make(chan error)
	running = workload.Timed(n, func() {
		go func() { ended <- q.Run(ctx) }()
		workload.Await(b, "finished jobs", n, func() int { return n - workload.Depth(b, be, "jobs") })
	})
	stop()
	workload.Must(b, <-ended)
	return q, ids, running
}

func runJobs(b *testing.B, be *backend.Backend, n int) workload.Result {
	_, _, running := finishJobs(b, be, n, nil)
	return running
}

func watchJobs(b *testing.B, be *backend.Backend, n int) workload.Result {
	since := time.Now()
	q, _, _ := finishJobs(b, be, n, nil)
	return workload.Timed(n, func() {
		left := n
		for _, err := range q.Watch(b.Context(), since) {
			workload.Must(b, err)
			if left--; left == 0 {
				break
			}
		}
	})
}

func retryJobs(b *testing.B, be *backend.Backend, n int) workload.Result {
	q, ids, _ := finishJobs(b, be, n, bus.Permanent(errors.New("out of paper")))
	return workload.Timed(n, func() {
		for _, id := range slices.Backward(ids) {
			workload.Must(b, q.Retry(b.Context(), id))
		}
	})
}

func pulling(opts ...workqueue.Option) func(*testing.B, *backend.Backend, int) workload.Result {
	return func(b *testing.B, be *backend.Backend, n int) workload.Result {
		q := workqueue.NewPullQueue[int]("pull", append(opts, workqueue.WithBackend(be))...)
		defer func() { workload.Must(b, q.Close()) }()
		workload.Parallel(b, n, func(i int) error { return q.Publish(b.Context(), i) })
		return workload.Timed(n, func() {
			left := n
			for m, err := range q.Messages(b.Context()) {
				workload.Must(b, err)
				workload.Must(b, m.Ack())
				if left--; left == 0 {
					break
				}
			}
		})
	}
}

func consumeWithHistory(b *testing.B, be *backend.Backend, n int) workload.Result {
	workload.Fill(b, be, workload.Inbox, n, workload.NewMessage)
	c := workload.Container(be, workload.Inbox, handlers.WithHistory())
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, workload.Message) error { return nil })
	return workload.Result{Count: n, Took: workload.Work(b, c, n)}
}
