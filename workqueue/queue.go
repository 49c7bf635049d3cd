package workqueue

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"strings"
	"sync"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/run/worker"
)

var (
	// ErrNotFound is returned for an id that the queue has no job under.
	ErrNotFound = jobs.ErrNotFound
	// ErrPoisoned is returned by [Queue.Wait], with the job's last error as text.
	ErrPoisoned = errors.New("the job is poisoned")
	// ErrNotPoisoned is returned by [Queue.Retry] and [Queue.Delete] for a job
	// with another status.
	ErrNotPoisoned = jobs.ErrNotPoisoned
)

// Queue is a durable queue of jobs that each turn an In into an Out. Both travel
// as JSON, and may be plain values. It is safe for concurrent use, and any number
// of processes may share its name.
type Queue[In, Out any] struct {
	base
	work func(context.Context, In) (Out, error)
}

// New returns a queue whose jobs [Queue.Run] gives to work. The name is 3 to 56
// letters, digits and single inner hyphens, folded to lower case, and no service
// may have it too.
//
// A job runs at least once. An error or a panic spends an attempt, and
// [bus.Permanent], [bus.RetryAfter] and [bus.Snooze] act as in a handler. The context
// ends when the job's lease is lost, its time limit passes, or a stop runs out of time.
func New[In, Out any](name string, work func(context.Context, In) (Out, error), opts ...Option) *Queue[In, Out] {
	q := &Queue[In, Out]{base: base{settings: configure(jobQueue, opts), name: name}, work: work}
	q.typeMistake = sync.OnceValue(func() error {
		return errors.Join(codec.Check(reflect.TypeFor[In]()), codec.Check(reflect.TypeFor[Out]()), q.checkLimits(reflect.TypeFor[In]()))
	})
	return q
}

// NewProducer returns a queue with no function, which can do all but Run.
func NewProducer[In, Out any](name string, opts ...Option) *Queue[In, Out] {
	return New[In, Out](name, nil, opts...)
}

// Close closes the back end, if the queue opened it. Let Run return first.
func (q *Queue[In, Out]) Close() error { return q.close() }

func (q *Queue[In, Out]) jobs(ctx context.Context) (jobs.Queue, error) {
	b, name, err := q.open(ctx)
	if err == nil && names.IsPoison(name) {
		err = fmt.Errorf("%s is the name of a poison queue: choose one that does not end in %q", name, names.PoisonSuffix)
	}
	return jobs.Queue{Backend: b, Name: name, KeepCompleted: q.keep}, err
}

// job is jobs for a call about one job, whose id people may have pasted.
func (q *Queue[In, Out]) job(ctx context.Context, id string) (jobs.Queue, string, error) {
	store, err := q.jobs(ctx)
	if err != nil {
		return store, "", err
	}
	parsed, err := uuid.Parse(strings.Trim(id, " \t\r\n\"'"))
	if err != nil {
		return store, "", fmt.Errorf("%.80q is not an id that Add returned: %w", id, ErrNotFound)
	}
	return store, parsed.String(), nil
}

// Add adds a job and returns its id. After nil the job ends completed or
// poisoned, whatever crashes. After an error it may still run, and an id beside
// the error says that it was queued; [WithUniqueKey] makes a repeat safe. An input
// over the back end's limit is refused with [bus.ErrTooLarge]. Like the queue's
// other calls, it waits out an outage for 20 seconds.
func (q *Queue[In, Out]) Add(ctx context.Context, input In, opts ...AddOption) (id string, err error) {
	var a adding
	for _, opt := range opts {
		opt(&a)
	}
	body, err := encode("the job's input", input)
	if err = errors.Join(a.mistake, err); err != nil {
		return "", err
	}
	store, err := q.jobs(ctx)
	if err != nil {
		return "", err
	}
	return store.Add(ctx, body, a.key, a.window)
}

// Run works on jobs until the context ends, and then gives the running ones up
// to 25 seconds. It returns nil after a clean stop. Storage that is unreachable
// for the first 20 seconds is an error; later outages are waited out.
func (q *Queue[In, Out]) Run(ctx context.Context) error {
	if q.work == nil {
		return fmt.Errorf("the queue %.80q has no function to run: make it with workqueue.New", q.name)
	}
	store, err := q.jobs(ctx)
	if err != nil {
		return err
	}
	c := q.container(store.Backend, func(ctx context.Context, a *worker.Attempt) error { return store.Run(ctx, a, q.call) })
	c.Config.Listeners = []worker.Listener{store.BeforeEnding}

	var tidying sync.WaitGroup
	defer tidying.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	tidying.Go(func() { store.Tidy(ctx, housekeeping.Housekeeper{Backend: store.Backend}.Interval()) })
	return seam.Wrap[handlers.HandlersContainer](c).Run(ctx)
}

func (q *Queue[In, Out]) call(ctx context.Context, a *worker.Attempt) ([]byte, error) {
	if err := checkType[In](a.In.Envelope, jobs.MessageType); err != nil {
		return nil, err
	}
	if err := a.NoteUserCode(ctx); err != nil {
		return nil, err
	}
	input, err := decode[In](a.In.Envelope.ContentType, a.In.Body)
	if err != nil {
		return nil, err
	}
	var output []byte
	err = a.GuardLimited(context.WithValue(ctx, jobIDKey{}, jobs.ID(a.In.Envelope)), func(ctx context.Context) error {
		a.NoteStart()
		result, err := q.work(ctx, input)
		if err != nil || !a.Backend.HasStore() {
			return err
		}
		if output, err = encode("the job's result", result); len(output) > a.Backend.MaxBody {
			err = fmt.Errorf("%w: the job's result is %d bytes and the limit is %d; return less, or raise backend.WithMaxBodySize",
				bus.ErrTooLarge, len(output), a.Backend.MaxBody)
		}
		return bus.Permanent(err)
	})
	if err != nil {
		return nil, err // a job that was given up on may still write its output
	}
	return output, nil
}

type jobIDKey struct{}

// JobID returns the id of the job that a context was made for, or "". It is the
// same in every run of the job, and so serves as an idempotency key.
func JobID(ctx context.Context) string {
	id, _ := ctx.Value(jobIDKey{}).(string)
	return id
}

// Retry gives a poisoned job fresh attempts under the same id. It is safe to
// interrupt and to repeat. The job's old message leaves the poison queue at once or,
// if that is long, within some minutes while a worker runs.
func (q *Queue[In, Out]) Retry(ctx context.Context, id string) error {
	store, id, err := q.job(ctx, id)
	if err != nil {
		return err
	}
	return store.Retry(ctx, id)
}

// Delete forgets a poisoned job and frees its uniqueness key. Its message leaves the
// poison queue as with [Queue.Retry]. Nothing else removes a poisoned job.
func (q *Queue[In, Out]) Delete(ctx context.Context, id string) error {
	store, id, err := q.job(ctx, id)
	if err != nil {
		return err
	}
	return store.Delete(ctx, id)
}
