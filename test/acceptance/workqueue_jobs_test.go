package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

var _ = scenarios(
	rig.Scenario{Name: "a producer with no function adds a job and waits for its typed result", Run: func(r *rig.Rig) {
		producer := jobsProducer[int, string](r.Open())
		id := jobsAdd(r, producer, 42)
		job, err := producer.Status(r.Context(), ` "`+strings.ToUpper(id)+"\"\r\n")
		r.Must(err)
		rig.Equal(r, "status", job.Status, workqueue.Pending)
		r.Contains(producer.Run(r.Context()).Error(), "workqueue.New")

		jobsWorker(r, func(ctx context.Context, n int) (string, error) { return fmt.Sprint(n, " ", workqueue.JobID(ctx)), nil })
		result, err := producer.Wait(r.Context(), id)
		r.Must(err)
		rig.Equal(r, "result", result, "42 "+id)
		job = jobsAwait(r, producer, id, workqueue.Completed)
		rig.Equal(r, "job", []any{job.Input, job.Output, job.Attempts, job.FinishedAt.Before(job.AddedAt)}, []any{42, result, 1, false})

		workqueueIs(r, producer.Retry(r.Context(), id), workqueue.ErrNotPoisoned)
		for _, unknown := range []string{"", "a:b/c", r.Storage().NewID()} {
			_, err = producer.Wait(r.Context(), unknown)
			workqueueIs(r, err, workqueue.ErrNotFound)
		}
	}},

	rig.Scenario{Name: "no more jobs run at once than the limit, and the counts say so", Run: func(r *rig.Rig) {
		release := make(chan struct{})
		var running atomic.Int64
		q, _ := jobsWorker(r, func(_ context.Context, n int) (int, error) {
			if now := running.Add(1); now > 2 {
				r.Errorf("%d jobs ran at once", now)
			}
			<-release
			running.Add(-1)
			return n, nil
		}, workqueue.WithConcurrency(2))
		for n := range 5 {
			jobsAdd(r, q, n)
		}
		jobsAwaitCounts(r, q, workqueue.Counts{Pending: 3, Running: 2})
		close(release)
		jobsAwaitCounts(r, q, workqueue.Counts{Completed: 5})
	}},

	rig.Scenario{Name: "a completed job is kept for the set time and then goes with its blobs", Run: func(r *rig.Rig) {
		r.Options = []backend.Option{backend.WithRetention(2 * time.Second)}
		const keep = 3 * time.Second
		completed := &rig.List[time.Time]{}
		q, _ := jobsWorker(r, func(_ context.Context, text string) (string, error) {
			completed.Add(time.Now())
			return text + text, nil
		}, workqueue.WithKeepCompleted(keep))
		input := strings.Repeat("large ", 20_000)
		id := jobsAdd(r, q, input, workqueue.WithUniqueKey("k", time.Second))
		at := completed.Await(r, 1)[0]
		r.Eventually("the job to go", func() bool {
			job, err := q.Status(r.Context(), id)
			if job.Status == workqueue.Completed && (job.Input != input || job.Output != input+input) {
				r.Fatal("the job lost its input or output")
			}
			return errors.Is(err, workqueue.ErrNotFound)
		})
		rig.Equal(r, "kept long enough", time.Since(at) >= keep, true)
		r.Eventually("no rows and no blobs", func() bool {
			live, consumed := r.Blobs()
			return len(live)+len(consumed)+len(r.Rows("jobs")) == 0
		})
	}},

	rig.Scenario{Name: "a failed job is poisoned with its input and error, and a retry leaves no copy", Run: func(r *rig.Rig) {
		var f jobsFlaky
		q, _ := jobsWorker(r, f.work, workqueue.WithMaxRetries(1))
		input := strings.Repeat("large ", 20_000)
		other := jobsAdd(r, q, "other")
		jobsAwait(r, q, other, workqueue.Poisoned)
		id := jobsAdd(r, q, input)
		_, err := q.Wait(r.Context(), id)
		workqueueIs(r, err, workqueue.ErrPoisoned)
		r.Contains(err.Error(), "on fire")
		job := jobsAwait(r, q, id, workqueue.Poisoned)
		rig.Equal(r, "job", []any{job.Input, job.Error, job.Attempts}, []any{input, "the printer is on fire", 2})
		r.Eventually("two poison messages", func() bool { return r.Depth("jobs-poison") == 2 })

		f.isMended.Store(true)
		r.Must(q.Retry(r.Context(), id))
		result, err := q.Wait(r.Context(), id)
		r.Must(err)
		rig.Equal(r, "result", result, strings.ToUpper(input))
		r.Eventually("one poison message", func() bool { return r.Depth("jobs-poison") == 1 })
		left := r.Poison("jobs", 1)[0]
		rig.Equal(r, "poison", []string{left.ID, string(left.Data)}, []string{other, `"other"`})

		r.Retry(left) // as the command line does
		rig.Equal(r, "result", jobsAwait(r, q, other, workqueue.Completed).Output, "OTHER")
		rig.Equal(r, "runs", f.runs.Load(), 6)
	}},

	rig.Scenario{Name: "a poison copy that outlives a retry or a deletion never runs", Run: func(r *rig.Rig) {
		var f jobsFlaky
		q, stop := jobsWorker(r, f.work, workqueue.WithMaxRetries(0))
		key := workqueue.WithUniqueKey("k", time.Hour)
		retried, deleted := jobsAdd(r, q, "a"), jobsAdd(r, q, "b", key)
		copies := r.Poison("jobs", 2)
		rig.Equal(r, "the key's job", jobsAdd(r, q, "b", key), deleted)
		stop()
		r.Must(q.Delete(r.Context(), deleted))
		r.Must(q.Retry(r.Context(), retried))
		_, stop = jobsWorker(r, f.work, workqueue.WithMaxRetries(0))
		r.Poison("jobs", 1) // it has failed again
		stop()

		f.isMended.Store(true)
		for _, e := range copies {
			r.Retry(e)
		}
		jobsDrain(r, f.work)
		rig.Equal(r, "runs", f.runs.Load(), 3)
		jobsAwaitCounts(r, q, workqueue.Counts{Poisoned: 1})
		rig.Equal(r, "the key is free", jobsAdd(r, q, "b", key) != deleted, true)
	}},

	rig.Scenario{Name: "a job retried before its message reaches the poison queue leaves no copy", Run: func(r *rig.Rig) {
		var f jobsFlaky
		producer := jobsProducer[string, string](r.Backend())
		id := jobsAdd(r, producer, "a")
		slow := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" && !f.isMended.Swap(true) {
				rig.Equal(r, "retry", producer.Retry(r.Context(), id), nil)
			}
			return do()
		})
		jobsWorker(r, f.work, workqueue.WithMaxRetries(0), workqueue.WithBackend(slow))
		jobsAwait(r, producer, id, workqueue.Completed)
		r.Eventually("the first round to end", func() bool { return strings.Contains(r.Log.String(), "went to the poison queue") })
		r.Eventually("no poison message", func() bool { return r.Depth("jobs-poison") == 0 })
	}},

	rig.Scenario{Name: "a job that is poisoned without running shows as poisoned", Run: func(r *rig.Rig) {
		r.Enqueue("jobs", []byte("not an envelope"))
		r.Send(bus.Raw{Type: "other.Message", Body: []byte(`{"Width":1}`)}, "jobs")
		jobsAdd(r, jobsProducer[string, int](r.Backend()), "no struct")
		r.Send(JobsResize{Width: 7}, "jobs")
		q, _ := jobsWorker(r, func(_ context.Context, m JobsResize) (int, error) { return m.Width, nil })
		jobsAwaitCounts(r, q, workqueue.Counts{Completed: 1, Poisoned: 3})
		page, err := q.List(r.Context(), workqueue.Query{Status: workqueue.Poisoned})
		r.Must(err)
		var all string
		for _, job := range page.Jobs {
			all += fmt.Sprintf("%s %s\n", job.RawInput, job.Error)
			r.Must(q.Retry(r.Context(), job.ID))
			_, err := q.Wait(r.Context(), job.ID)
			workqueueIs(r, err, workqueue.ErrPoisoned)
		}
		r.Contains(all, "not an envelope the message is not", `"no struct" the body does not fit`, `the type "other.Message"`)
	}},

	rig.Scenario{Name: "finished jobs are paged through, and watched from another process", Run: func(r *rig.Rig) {
		q, _ := jobsWorker(r, func(_ context.Context, n int) (int, error) {
			if n >= 5 {
				return 0, bus.Permanent(errors.New("too big"))
			}
			return n * n, nil
		})
		jobsAwait(r, q, jobsAdd(r, q, 0), workqueue.Completed)
		time.Sleep(time.Millisecond) // virtual time must pass too
		since := time.Now()
		watched := &rig.List[int]{}
		ctx, cancel := context.WithCancel(r.Context())
		var watching sync.WaitGroup
		watcher := jobsProducer[int, int](r.Open())
		watching.Go(func() {
			for job, err := range watcher.Watch(ctx, since) {
				rig.Equal(r, "error", err, nil)
				watched.Add(job.Input)
			}
		})
		for n := 1; n < 8; n++ {
			jobsAdd(r, q, n)
		}
		watched.Await(r, 7)

		for status, want := range map[workqueue.Status][]int{workqueue.Completed: {0, 2, 6, 12, 20}, workqueue.Poisoned: {5, 6, 7}} {
			var sums []int
			var last time.Time
			for query := (workqueue.Query{Status: status, Limit: 2}); ; {
				page, err := q.List(r.Context(), query)
				r.Must(err)
				rig.Equal(r, "within the limit", len(page.Jobs) <= 2, true)
				for _, job := range page.Jobs {
					rig.Equal(r, "in order", job.FinishedAt.Before(last), false)
					sums, last = append(sums, job.Input+job.Output), job.FinishedAt.Truncate(time.Microsecond)
				}
				if query.Cursor = page.Next; page.Next == "" {
					break
				}
			}
			rig.Equal(r, "inputs plus outputs", slices.Sorted(slices.Values(sums)), want)
		}
		_, err := q.List(r.Context(), workqueue.Query{Status: workqueue.Completed, Cursor: "page 2"})
		r.Contains(fmt.Sprint(err), "not a cursor")
		cancel()
		watching.Wait()
		rig.Equal(r, "watched", slices.Sorted(slices.Values(watched.All())), []int{1, 2, 3, 4, 5, 6, 7})
	}},

	rig.Scenario{Name: "adds with one key are one job with one result until the window ends", Run: func(r *rig.Rig) {
		// Every producer has found the key free before any of them claims it.
		var sent, adds sync.WaitGroup
		sent.Add(3)
		ids := &rig.List[string]{}
		for n := range 3 {
			producer := jobsProducer[int, string](r.Intercepted(func(c rig.Call, do func() error) error {
				err := do()
				if c.Name == "send" && err == nil {
					sent.Done()
					sent.Wait()
				}
				return err
			}))
			adds.Go(func() {
				id, err := producer.Add(r.Context(), n, workqueue.WithUniqueKey("report: May/2030 ✓", time.Hour))
				rig.Equal(r, "error", err, nil)
				ids.Add(id)
			})
		}
		adds.Wait()
		ran := jobsRun(r, 1)
		q := jobsProducer[int, string](r.Backend())
		ids.Add(jobsAdd(r, q, 9, workqueue.WithUniqueKey("report: May/2030 ✓", time.Hour)))
		rig.Equal(r, "ids", slices.Compact(ids.All()), ran)
		jobsAwaitCounts(r, q, workqueue.Counts{Completed: 1})

		brief := workqueue.WithUniqueKey("brief", 300*time.Millisecond)
		first := jobsAdd(r, q, 1, brief)
		r.Eventually("a second job", func() bool { return jobsAdd(r, q, 1, brief) != first })
	}},

	rig.Scenario{Name: "an add cut off at any call leaves its key free or its job running", Run: func(r *rig.Rig) {
		q := jobsProducer[int, string](r.Backend())
		var cutAt, calls atomic.Int64
		var takesEffect atomic.Bool
		dying := jobsProducer[int, string](r.Intercepted(func(_ rig.Call, do func() error) error {
			switch call := calls.Add(1); {
			case call < cutAt.Load():
				return do()
			case call == cutAt.Load() && takesEffect.Load():
				_ = do()
			}
			return storage.Refuse(rig.ErrInjected) // nothing tries again, as after a crash
		}))
		var ids []string
		for n := range 10 {
			key := workqueue.WithUniqueKey(strconv.Itoa(n), time.Hour)
			calls.Store(0)
			cutAt.Store(int64(n/2 + 1))
			takesEffect.Store(n%2 == 1)
			_, err := dying.Add(r.Context(), n, key)
			workqueueIs(r, err, rig.ErrInjected)
			ids = append(ids, jobsAdd(r, q, n, key))
		}
		calls.Store(0)
		cutAt.Store(2)
		takesEffect.Store(false)
		unrecorded, err := dying.Add(r.Context(), 10)
		workqueueIs(r, err, rig.ErrInjected)

		ran := jobsRun(r, 11)
		for n, id := range append(ids, unrecorded) {
			rig.Equal(r, "result", jobsAwait(r, q, id, workqueue.Completed).Output, strconv.Itoa(n))
		}
		rig.Equal(r, "runs", len(ran), 11)
	}},

	rig.Scenario{Name: "a job runs once though its message is doubled and every write loses its response", Run: func(r *rig.Rig) {
		doubled := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" || c.Name == "write" {
				_ = do()
			}
			return do()
		})
		var f jobsFlaky
		f.isMended.Store(true)
		q, stop := jobsWorker(r, f.work, workqueue.WithBackend(doubled))
		input := strings.Repeat("large ", 20_000)
		job := jobsAwait(r, q, jobsAdd(r, q, input), workqueue.Completed)
		stop()
		jobsDrain(r, f.work)
		rig.Equal(r, "job", []any{job.Output, f.runs.Load()}, []any{strings.ToUpper(input), int64(1)})
	}},

	rig.Scenario{Name: "with no store jobs still run, retry and go to poison", Run: func(r *rig.Rig) {
		alone := *r.Storage()
		alone.Store, alone.Blobs = storage.NoStore{Err: storage.ErrNoStore}, storage.NoBlobs{Err: storage.ErrNoBlobs}
		var f jobsFlaky
		q, _ := jobsWorker(r, f.work, workqueue.WithMaxRetries(1), workqueue.WithBackend(seam.Wrap[backend.Backend](&alone)))
		id := jobsAdd(r, q, "a")
		jobsAwaitCounts(r, q, workqueue.Counts{Poisoned: 1})
		rig.Equal(r, "runs", f.runs.Load(), 2)
		_, err := q.Wait(r.Context(), id)
		workqueueIs(r, err, backend.ErrNoStore)
		_, err = q.Add(r.Context(), "a", workqueue.WithUniqueKey("k", time.Hour))
		workqueueIs(r, err, backend.ErrNoStore)
	}},
)
