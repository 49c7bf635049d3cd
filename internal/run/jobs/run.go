package jobs

import (
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Work runs the user's function, and returns its result as JSON.
type Work func(ctx context.Context, a *worker.Attempt) (output []byte, err error)

// Run is the Run of the queue's route.
func (q Queue) Run(ctx context.Context, a *worker.Attempt, work Work) error {
	if !q.HasStore() {
		if a.Mode != worker.Run {
			return worker.ErrNotRun
		}
		_, err := work(ctx, a)
		return err
	}
	info, err := infoOf(a.In.Envelope)
	if err != nil {
		return err
	}
	s, err := q.current(ctx, info)
	switch {
	case err != nil:
		return err
	case s == nil:
		a.NoteDuplicate()
		return nil
	case s.Status == Poisoned:
		// An earlier delivery gave up, and may not have reached the poison queue.
		return storage.Refuse(errors.New(s.Error))
	case a.Mode != worker.Run:
		return worker.ErrNotRun
	}
	hold, err := q.lock(ctx, a, s)
	if errors.Is(err, ledger.ErrBusy) {
		return worker.Busy()
	} else if err != nil {
		return err
	}
	output, err := work(hold.Context(), a)
	if err == nil {
		err = q.complete(ctx, a, s, output)
	}
	if err != nil {
		hold.Release(ctx)
		return err
	}
	hold.End()
	return nil
}

// lock keeps two copies of a message from running at once.
func (q Queue) lock(ctx context.Context, a *worker.Attempt, s *State) (*ledger.Hold, error) {
	shard := q.shard(s.ID)
	listing, err := shard.Load(ctx, s.listingKey())
	if err != nil {
		return nil, err
	}
	if !listing.Exists() {
		return nil, ledger.ErrBusy // the job has just moved on
	}
	return shard.Lock(ctx, listing, a.LeaseTime)
}

func (q Queue) complete(ctx context.Context, a *worker.Attempt, s *State, output []byte) (err error) {
	if ctx.Err() != nil {
		var cancel context.CancelFunc
		ctx, cancel = storage.CleanupContext(ctx) // the work is done, and would be repeated
		defer cancel()
	}
	result := Result{Attempts: a.In.Attempt, ContentType: a.In.Envelope.ContentType}
	if result.Input, err = q.store(ctx, s.ID, a.In.Body); err == nil {
		result.Output, err = q.store(ctx, s.ID, output)
	}
	if err != nil {
		q.shard(s.ID).Discard(ctx, result.Input.Blob)
		return err
	}
	// A result stands even if another copy of the message has given up meanwhile.
	return q.finish(ctx, s, Completed, result, func(s *State) bool { return s.Status != Completed })
}

// finish stores a result for as long as it applies to the job, and deletes its
// blobs once it is certain that the row does not name them.
func (q Queue) finish(ctx context.Context, s *State, status Status, result Result, applies func(*State) bool) error {
	err := untilStored(s.ID, func() error {
		if !s.exists() || !applies(s) {
			return nil
		}
		err := q.move(ctx, s, status, result)
		if storage.IsConflict(err) {
			now, loadErr := q.load(ctx, s.ID)
			if loadErr != nil {
				return loadErr
			}
			s = now
		}
		return err
	})
	if err == nil && !slices.Equal(s.blobs(), result.blobs()) {
		q.shard(s.ID).Discard(ctx, result.blobs()...)
	} else if err == nil {
		q.shard(s.ID).Keep(ctx, result.blobs()...)
	}
	return err
}
