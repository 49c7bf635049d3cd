package jobs

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

func (q Queue) poisonQueue() string { return q.Name + names.PoisonSuffix }

// BeforeEnding is the worker's listener. It marks a job as poisoned before its
// message moves, also when the message never reached the job's function.
func (q Queue) BeforeEnding(ctx context.Context, ending worker.Ending, end func() error) error {
	if ending.Outcome != worker.Poisoned || !q.HasStore() {
		return end()
	}
	e := ending.Envelope
	isStale, err := q.markPoisoned(ctx, e, ending.Failure)
	switch {
	case storage.IsRefusal(err):
		q.Logger.Error("a poisoned job could not be marked", "job", ID(e), "error", err)
	case err != nil:
		return err
	case isStale:
		return bodies.Consume(ctx, q.Backend, q.Name, e)
	}
	if err := end(); err != nil {
		return err
	}
	// A retry or deletion between the mark and the move has looked for this copy in vain.
	if s, err := q.load(ctx, ID(e)); err == nil && (!s.exists() || s.Retries > e.Deferrals) {
		q.removeCopy(ctx, s.ID, e.Deferrals)
	}
	return nil
}

// markPoisoned reports true for a message whose job is done or has been retried.
func (q Queue) markPoisoned(ctx context.Context, e *envelope.Envelope, why envelope.Failure) (isStale bool, err error) {
	info, _ := infoOf(e) // a header that cannot be read may be why the job is here
	s, err := q.current(ctx, info)
	if err != nil || s == nil || s.Status == Poisoned {
		return s == nil, err
	}
	result := Result{Attempts: why.Attempts, Error: why.Error, Type: e.Type, ContentType: e.ContentType}
	_, input, err := bodies.Open(ctx, q.Backend, e)
	if err == nil {
		if len(input) == 0 {
			input, result.ContentType = []byte("null"), "" // no input at all means one that is lost
		}
		result.Input, err = q.store(ctx, s.ID, input)
	}
	if storage.IsRefusal(err) || errors.Is(err, bodies.ErrConsumed) {
		result.Input = Content{}
	} else if err != nil {
		return false, err
	}
	return false, q.finish(ctx, s, Poisoned, result, func(s *State) bool { return s.Status == Pending && s.Retries == info.retries })
}

// Tidy looks after the poison queue until the context ends.
func (q Queue) Tidy(ctx context.Context, interval time.Duration) {
	for q.HasStore() {
		if err := errors.Join(q.markDeadLetters(ctx), q.removeNoted(ctx)); err != nil && ctx.Err() == nil {
			q.Logger.Warn("tidying the jobs' poison queue failed and will be tried again", "error", err)
		}
		if !backoff.Sleep(ctx, q.Jitter(interval)) {
			return
		}
	}
}

// deadLetterDepth is how far into the poison queue markDeadLetters looks.
const deadLetterDepth = 250

// markDeadLetters marks the jobs that the broker has set aside without a worker's doing.
func (q Queue) markDeadLetters(ctx context.Context) error {
	peeker, peeks := q.Transport.(transport.Peeker)
	if !peeks {
		return nil
	}
	found, err := peeker.Peek(ctx, q.Queue(q.poisonQueue()), deadLetterDepth)
	if errors.Is(err, transport.ErrQueueNotFound) {
		return nil
	}
	for _, d := range found {
		if e, parseErr := envelope.Parse(d.Body); parseErr == nil && d.DeadLettered != "" {
			_, markErr := q.markPoisoned(ctx, e, envelope.Failure{Error: d.DeadLettered})
			err = errors.Join(err, markErr)
		}
	}
	return err
}
