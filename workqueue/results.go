package workqueue

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"iter"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Status is where a job stands.
type Status string

const (
	// Pending is a job that waits for a worker or for its next attempt.
	Pending = Status(jobs.Pending)
	// Running is a job in a worker, or in one that died less than a lease ago.
	Running = Status(jobs.Running)
	// Completed is a job whose function returned nil.
	Completed = Status(jobs.Completed)
	// Poisoned is a job that will not run again unless it is retried.
	Poisoned = Status(jobs.Poisoned)
)

// Job is what is known about a job. It may gain fields.
type Job[In, Out any] struct {
	ID      string
	Status  Status
	AddedAt time.Time
	// FinishedAt, Attempts and Input are set once it is completed or poisoned.
	// Attempts counts the runs that ended since it was added or retried.
	FinishedAt time.Time
	Attempts   int
	Input      In
	// RawInput is set in place of Input if that is no In.
	RawInput []byte
	// Output is set if it is completed, and Error if it is poisoned.
	Output Out
	Error  string
}

func jobOf[In, Out any](s *jobs.State) (j Job[In, Out], err error) {
	j = Job[In, Out]{ID: s.ID, Status: Status(s.Status), AddedAt: s.Added, Attempts: s.Attempts, Error: s.Error}
	if j.Status != Completed && j.Status != Poisoned {
		return j, nil
	}
	j.FinishedAt = s.Since
	if input, err := decode[In](s.ContentType, s.Input.Data); err != nil {
		j.RawInput = s.Input.Data
	} else if s.Input.Data != nil {
		j.Input = input
	}
	if j.Status == Completed {
		if j.Output, err = decode[Out]("", s.Output.Data); err != nil {
			return j, fmt.Errorf("reading the result of the job %s: %w", s.ID, err)
		}
	}
	return j, nil
}

// Status returns a job as it stands now, or [ErrNotFound].
func (q *Queue[In, Out]) Status(ctx context.Context, id string) (Job[In, Out], error) {
	store, id, err := q.job(ctx, id)
	if err != nil {
		return Job[In, Out]{}, err
	}
	s, err := store.Read(ctx, id)
	if err != nil {
		return Job[In, Out]{}, err
	}
	return jobOf[In, Out](s)
}

// Wait waits for a job to finish, in any process, and returns its result. It
// fails with [ErrPoisoned], [ErrNotFound] or the context's error, and waits out
// storage outages.
func (q *Queue[In, Out]) Wait(ctx context.Context, id string) (result Out, err error) {
	store, id, err := q.job(ctx, id)
	if err != nil {
		return result, err
	}
	p := poller{store: store, longest: q.MaxPoll}
	s, err := store.Finished(ctx, id)
	for ; s == nil || err != nil; s, err = store.Finished(ctx, id) {
		if err := p.pause(ctx, err); err != nil {
			return result, err
		}
	}
	if s.Status == jobs.Poisoned {
		return result, fmt.Errorf("%s: %w: %s", id, ErrPoisoned, s.Error)
	}
	j, err := jobOf[In, Out](s)
	return j.Output, err
}

// Watch yields each job that completes or is poisoned from the given time on, in
// any process, once and roughly in order. Pass time.Now() for new ones only. It
// waits out storage outages and ends with its context. An error ends it too,
// unless it is about one job's result and comes with that job.
func (q *Queue[In, Out]) Watch(ctx context.Context, since time.Time) iter.Seq2[Job[In, Out], error] {
	return func(yield func(Job[In, Out], error) bool) {
		store, err := q.jobs(ctx)
		watcher, p, goOn := store.Watch(since), poller{store: store, longest: q.MaxPoll}, true
		for err == nil {
			err = watcher.Look(ctx, func(s *jobs.State) bool {
				p.fruitless = 0
				goOn = yield(jobOf[In, Out](s))
				return goOn && ctx.Err() == nil
			})
			if !goOn {
				return
			}
			err = p.pause(ctx, err)
		}
		if ctx.Err() == nil {
			yield(Job[In, Out]{}, err)
		}
	}
}

// poller paces looks at the store: quick at first, then up to the poll interval.
type poller struct {
	store   jobs.Queue
	longest time.Duration
	// fruitless counts the looks since the last one that found something.
	fruitless int
	isFailing bool
}

// pause follows a look, and returns an error if no later one can succeed.
func (p *poller) pause(ctx context.Context, err error) error {
	if storage.IsRefusal(err) || errors.Is(err, ErrNotFound) || errors.Is(err, ledger.ErrNewerFormat) {
		return err
	}
	if err != nil && !p.isFailing && ctx.Err() == nil {
		p.store.Logger.Warn("reading jobs failed and will be tried again", "queue", p.store.Name, "error", err)
	}
	p.isFailing = err != nil
	p.fruitless++
	if !backoff.Sleep(ctx, min(p.store.Backoff(20*time.Millisecond, p.longest).Pause(p.fruitless), p.longest)) {
		return errors.Join(ctx.Err(), err)
	}
	return nil
}

// Query selects a page of jobs.
type Query struct {
	// Status is [Completed] or [Poisoned].
	Status Status
	// Limit is at most 1,000. Zero means 100.
	Limit int
	// Cursor is the Next of the page before, or empty for the first.
	Cursor string
}

// Page is a part of a listing. It can be short although more follow.
type Page[In, Out any] struct {
	Jobs []Job[In, Out]
	// Next is empty on the last page.
	Next string
}

// List returns a page of completed or poisoned jobs in the order they finished,
// with their inputs and results, however large.
func (q *Queue[In, Out]) List(ctx context.Context, query Query) (Page[In, Out], error) {
	if query.Status != Completed && query.Status != Poisoned || query.Limit < 0 || query.Limit > 1000 {
		return Page[In, Out]{}, fmt.Errorf("the query has the status %.20q and the limit %d: pass workqueue.Completed or workqueue.Poisoned, and at most 1000", query.Status, query.Limit)
	}
	store, err := q.jobs(ctx)
	if err != nil {
		return Page[In, Out]{}, err
	}
	states, next, err := store.List(ctx, jobs.Status(query.Status), query.Cursor, cmp.Or(query.Limit, 100))
	if err != nil {
		return Page[In, Out]{}, err
	}
	page := Page[In, Out]{Jobs: make([]Job[In, Out], len(states)), Next: next}
	for i, s := range states {
		if page.Jobs[i], err = jobOf[In, Out](s); err != nil {
			return Page[In, Out]{}, err
		}
	}
	return page, nil
}

// Counts is the number of jobs with each status.
type Counts struct{ Pending, Running, Completed, Poisoned int }

// Counts counts the jobs. It reads a small row for each, and is approximate while
// they move. With no store, Pending and Poisoned are the depths of the two queues
// and the others are zero.
func (q *Queue[In, Out]) Counts(ctx context.Context) (Counts, error) {
	store, err := q.jobs(ctx)
	if err != nil {
		return Counts{}, err
	}
	n, err := store.Counts(ctx)
	if err != nil {
		return Counts{}, err
	}
	return Counts{Pending: n[jobs.Pending], Running: n[jobs.Running], Completed: n[jobs.Completed], Poisoned: n[jobs.Poisoned]}, nil
}
