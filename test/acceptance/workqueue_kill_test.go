package acceptance

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"testing"
	"time"

	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

// workqueueChild is the variable that gives a worker process its lease.
const workqueueChild = "SAGABUS_TEST_WORKQUEUE_CHILD"

// TestWorkqueueChild is the worker process of the scenarios below.
func TestWorkqueueChild(t *testing.T) {
	if os.Getenv(workqueueChild) == "" {
		t.Skip("only run as a child process")
	}
	lease, err := time.ParseDuration(os.Getenv(workqueueChild))
	if err != nil {
		t.Fatal(err)
	}
	ctx, cancel := context.WithTimeout(t.Context(), 3*time.Minute)
	defer cancel()
	q := workqueue.New("jobs", func(ctx context.Context, order string) (string, error) {
		if order == "crash" {
			os.Exit(3)
		}
		<-ctx.Done()
		return "", ctx.Err()
	}, workqueue.WithLease(lease), workqueue.WithMaxPollInterval(200*time.Millisecond))
	t.Fatal(q.Run(ctx))
}

// jobsProcess starts a worker process, which is killed when the scenario ends.
func jobsProcess(r *rig.Rig, lease time.Duration) (kill func(), exited <-chan struct{}) {
	if r.URL == "" {
		r.Skip("another process cannot reach this back end")
	}
	jobsDeclare(r)
	cmd := exec.Command(os.Args[0], "-test.run=^TestWorkqueueChild$")
	cmd.Env = append(os.Environ(), workqueueChild+"="+lease.String(), "GORACE=atexit_sleep_ms=0",
		"SAGABUS_URL="+r.URL, "SAGABUS_STORE_URL="+r.StoreURL, "SAGABUS_BLOB_URL=", "SAGABUS_PREFIX="+r.Prefix)
	cmd.Stderr = r.Log
	r.Must(cmd.Start())
	done := make(chan struct{})
	go func() {
		defer close(done)
		fmt.Fprintln(r.Log, "the worker process ended:", cmd.Wait())
	}()
	kill = func() {
		_ = cmd.Process.Kill() // it may have ended
		<-done
	}
	r.Cleanup(kill)
	return kill, done
}

var _ = scenarios(
	rig.Scenario{Name: "jobs survive a killed worker", Run: func(r *rig.Rig) {
		producer := jobsProducer[string, int](r.Backend())
		ids := []string{jobsAdd(r, producer, "a"), jobsAdd(r, producer, "bb")}
		// The lease must outlast a busy server's slow renewals. A job that loses two
		// is a suspect and runs alone, and these never end to make way for each other.
		kill, _ := jobsProcess(r, 10*time.Second)
		for _, id := range ids {
			jobsAwait(r, producer, id, workqueue.Running)
		}
		kill()
		jobsWorker(r, func(_ context.Context, text string) (int, error) { return len(text), nil })
		for i, id := range ids {
			rig.Equal(r, "result", jobsAwait(r, producer, id, workqueue.Completed).Output, i+1)
		}
	}},

	rig.Scenario{Name: "a job that keeps killing its worker shows as poisoned", Run: func(r *rig.Rig) {
		producer := jobsProducer[string, int](r.Backend())
		id := jobsAdd(r, producer, "crash")
		_, exited := jobsProcess(r, time.Second)
		var job workqueue.Job[string, int]
		r.Eventually("a poisoned job", func() bool {
			select {
			case <-exited:
				_, exited = jobsProcess(r, time.Second)
			default:
			}
			var err error
			job, err = producer.Status(r.Context(), id)
			r.Must(err)
			return job.Status == workqueue.Poisoned
		})
		r.Contains(job.Input+" "+job.Error, "crash the process died")
		rig.Equal(r, "poison", r.Poison("jobs", 1)[0].ID, id)
	}},
)
