package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

func workqueueOptions(b *backend.Backend, opts ...workqueue.Option) []workqueue.Option {
	return append([]workqueue.Option{
		workqueue.WithBackend(b), workqueue.WithMaxPollInterval(200 * time.Millisecond), workqueue.WithRetryDelay(0),
	}, opts...)
}

// jobsDeclare makes the queues ahead of time. RabbitMQ 3 can drop a connection that
// uses a queue while another declares it, which would repeat deliveries.
func jobsDeclare(r *rig.Rig) {
	if r.Kind != "rabbitmq" {
		return
	}
	for _, queue := range []string{"jobs", "jobs-poison"} {
		if _, err := r.Storage().Transport.Count(r.Context(), r.Storage().Queue(queue)); storage.IsRefusal(err) {
			r.Must(r.Listen(queue, time.Minute).Close())
		}
	}
}

// jobsWorker runs the queue "jobs" until it is stopped or the scenario ends.
func jobsWorker[In, Out any](r *rig.Rig, work func(context.Context, In) (Out, error), opts ...workqueue.Option) (q *workqueue.Queue[In, Out], stop func()) {
	jobsDeclare(r)
	q = workqueue.New("jobs", work, workqueueOptions(r.Backend(), opts...)...)
	ctx, cancel := context.WithCancel(context.Background())
	ended := make(chan error, 1)
	go func() { ended <- q.Run(ctx) }()
	stop = sync.OnceFunc(func() {
		cancel()
		r.Must(<-ended)
	})
	r.Cleanup(stop)
	return q, stop
}

func jobsProducer[In, Out any](b *backend.Backend) *workqueue.Queue[In, Out] {
	return workqueue.NewProducer[In, Out]("jobs", workqueueOptions(b)...)
}

func jobsAdd[In, Out any](r *rig.Rig, q *workqueue.Queue[In, Out], input In, opts ...workqueue.AddOption) string {
	r.Helper()
	id, err := q.Add(r.Context(), input, opts...)
	r.Must(err)
	return id
}

func jobsAwait[In, Out any](r *rig.Rig, q *workqueue.Queue[In, Out], id string, status workqueue.Status) (job workqueue.Job[In, Out]) {
	r.Helper()
	r.Eventually("a "+string(status)+" job", func() bool {
		var err error
		if job, err = q.Status(r.Context(), id); !errors.Is(err, workqueue.ErrNotFound) {
			r.Must(err)
		}
		return job.Status == status
	})
	return job
}

func jobsAwaitCounts[In, Out any](r *rig.Rig, q *workqueue.Queue[In, Out], want workqueue.Counts) {
	r.Helper()
	r.Eventually(fmt.Sprintf("the counts %+v", want), func() bool {
		counts, err := q.Counts(r.Context())
		r.Must(err)
		return counts == want
	})
}

// jobsDrain is the rig's Drain for a work queue.
func jobsDrain[In, Out any](r *rig.Rig, work func(context.Context, In) (Out, error)) {
	r.Helper()
	for r.Depth("jobs") > 0 {
		_, stop := jobsWorker(r, work)
		r.Eventually("an empty queue", func() bool { return r.Depth("jobs") == 0 })
		stop()
	}
}

// jobsRun waits for n runs, drains the queue and returns the ids of all runs.
func jobsRun(r *rig.Rig, n int) []string {
	r.Helper()
	var ran rig.List[string]
	work := func(ctx context.Context, input int) (string, error) {
		ran.Add(workqueue.JobID(ctx))
		return jobsItoa(ctx, input)
	}
	_, stop := jobsWorker(r, work)
	ran.Await(r, n)
	stop()
	jobsDrain(r, work)
	return ran.All()
}

func workqueueIs(r *rig.Rig, got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Errorf("got the error %v, want %v", got, want)
	}
}

func jobsItoa(_ context.Context, n int) (string, error) { return strconv.Itoa(n), nil }

// jobsFlaky fails until it is mended.
type jobsFlaky struct {
	isMended atomic.Bool
	runs     atomic.Int64
}

func (f *jobsFlaky) work(_ context.Context, text string) (string, error) {
	if f.runs.Add(1); !f.isMended.Load() {
		return "", errors.New("the printer is on fire")
	}
	return strings.ToUpper(text), nil
}

type JobsResize struct{ Width int }
