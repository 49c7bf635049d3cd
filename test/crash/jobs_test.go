//go:build linux

package crash

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/workqueue"
)

// jobs adds one job twice under a unique key, and waits for its large result. Nobody waits
// for a second job, so housekeeping has something to delete within seconds.
type jobs struct{}

const statements = "statements"

type statement struct {
	Name, Text string
}

func (jobs) serve(w *worker) error {
	queue := workqueue.New(statements, func(_ context.Context, in statement) (statement, error) {
		w.work()
		w.note(jobRan, in.Name)
		return statement{in.Name, in.Text + large}, nil
	}, workqueue.WithBackend(w.backend), workqueue.WithLease(w.Lease), workqueue.WithMaxRetries(0),
		workqueue.WithConcurrency(4), workqueue.WithMaxPollInterval(maxPoll), workqueue.WithKeepCompleted(2*time.Second))
	w.tasks = append(w.tasks, queue.Run)
	return nil
}

func (jobs) order(t *teller, n int) {
	t.send(statement{fmt.Sprint("unawaited", n), secret}, statements, fmt.Sprint("statement", n))

	queue := workqueue.NewProducer[statement, statement](statements, workqueue.WithBackend(t.faulty), workqueue.WithMaxPollInterval(maxPoll))
	defer queue.Close()
	in := statement{fmt.Sprint("awaited", n), secret}
	var ids [2]string
	for i := range ids {
		t.insist("a job to be added", func(ctx context.Context) (err error) {
			ids[i], err = queue.Add(ctx, in, workqueue.WithUniqueKey(in.Name, *patience))
			return err
		})
	}
	t.insist("the result of a job", func(ctx context.Context) error {
		out, err := queue.Wait(ctx, ids[0])
		if err != nil && !errors.Is(err, workqueue.ErrPoisoned) && !errors.Is(err, workqueue.ErrNotFound) {
			return err
		}
		if ids[0] != ids[1] || out != (statement{in.Name, secret + large}) {
			t.complain(fmt.Sprintf("the job %s has the ids %q and gave %.40v and %v", in.Name, ids, out, err))
		}
		return nil
	})
}

func (jobs) audit(a *audit, ordered []int) {
	for _, n := range ordered {
		if name := fmt.Sprint("unawaited", n); !a.journal.has(jobRan, name) {
			a.add(lostMessage, "the job %s", name)
		}
	}
}
