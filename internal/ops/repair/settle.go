package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

type action func(context.Context, inspect.Message, transport.Delivery) error

// settlement is one pass through the poison queues.
type settlement struct {
	repairer
	Outcome
	act         action
	sparesEnded bool
	// A pass goes on past a message that is refused, and stops at an outage.
	refusal, outage error
}

// settle finds the listed messages again and acts on those alone, so nothing that
// arrived since the listing is touched.
func (r repairer) settle(ctx context.Context, listed []inspect.Message, sparesEnded bool, act action) (Outcome, error) {
	s := &settlement{repairer: r, Outcome: Outcome{Left: len(listed)}, act: act, sparesEnded: sparesEnded}
	listed, err := r.WithBlobUsers(ctx, listed)
	if err != nil {
		return s.Outcome, err
	}
	byQueue := map[string]map[string][]inspect.Message{}
	for _, m := range listed {
		if byQueue[m.Queue] == nil {
			byQueue[m.Queue] = map[string][]inspect.Message{}
		}
		byQueue[m.Queue][m.Ref] = append(byQueue[m.Queue][m.Ref], m)
	}
	for _, queue := range slices.Sorted(maps.Keys(byQueue)) {
		wanted := byQueue[queue]
		_, err := r.Sweep(ctx, queue, math.MaxInt, func(sweeper *browse.Sweeper, batch []transport.Delivery) bool {
			s.visit(ctx, sweeper, r.take(sweeper, batch, wanted))
			r.Progress.Report(queue, s.Done+s.Ended, len(listed))
			return len(wanted) > 0 && s.outage == nil
		})
		if err = errors.Join(s.outage, err); err != nil {
			return s.Outcome, errors.Join(err, s.refusal)
		}
	}
	if s.refusal == nil && s.Left > 0 {
		return s.Outcome, inspect.NotFound("%d of the messages could not be taken: someone else has removed them or is reading the queue; list them again", s.Left)
	}
	return s.Outcome, s.refusal
}

// taken holds messages, and the delivery of each.
type taken struct {
	messages   []inspect.Message
	deliveries []transport.Delivery
}

// take crosses off the deliveries that are wanted, and holds the rest.
func (r repairer) take(sweeper *browse.Sweeper, batch []transport.Delivery, wanted map[string][]inspect.Message) (t taken) {
	for _, d := range batch {
		ref := failures.RefOf(d.Body)
		copies := wanted[ref]
		if len(copies) == 0 {
			sweeper.Hold(d)
			continue
		}
		if wanted[ref] = copies[1:]; len(copies) == 1 {
			delete(wanted, ref)
		}
		t.messages, t.deliveries = append(t.messages, r.AsDelivered(copies[0], d)), append(t.deliveries, d)
	}
	return t
}

// errEnded and errNotReached are the results of messages that were left alone.
var errEnded, errNotReached = errors.New("its saga has ended"), errors.New("it was not reached")

// visit looks at the sagas only now, since one may end while a long retry is under way.
func (s *settlement) visit(ctx context.Context, sweeper *browse.Sweeper, t taken) {
	if s.sparesEnded {
		if s.outage = s.FollowSagas(ctx, t.messages); s.outage != nil {
			sweeper.Hold(t.deliveries...)
			return
		}
	}
	results := make([]error, len(t.messages))
	var calls errgroup.Group
	calls.SetLimit(browse.ParallelCalls)
	for i, m := range t.messages {
		switch {
		case s.sparesEnded && m.IsOfEndedSaga():
			results[i] = errEnded
		case ctx.Err() != nil:
			results[i] = errNotReached
		default:
			calls.Go(func() error {
				results[i] = s.act(ctx, m, t.deliveries[i])
				return nil
			})
		}
	}
	_ = calls.Wait() // each message has its own result
	var gone []failures.Change
	for i, m := range t.messages {
		if s.count(m, results[i]); results[i] == nil {
			gone = append(gone, failures.RemovePoison(m.Envelope(), *m.Failure))
		} else {
			sweeper.Hold(t.deliveries[i])
		}
	}
	ctx, cancel := browse.Uninterrupted(ctx)
	defer cancel()
	if err := failures.Apply(ctx, s.backend, gone...); err != nil {
		s.backend.Logger.Warn("sagas may go on showing failures that have left the poison queue", "error", err)
	}
}

func (s *settlement) count(m inspect.Message, result error) {
	err := fmt.Errorf("the message %.80q: %w", m.ID, result)
	switch {
	case result == nil:
		if s.Done, s.Left = s.Done+1, s.Left-1; m.IsStale {
			s.Stale++
		}
	case errors.Is(result, errEnded):
		s.Ended, s.Left = s.Ended+1, s.Left-1
	case errors.Is(result, errNotReached):
		s.outage = cmp.Or(s.outage, context.Canceled)
	case storage.IsRefusal(result):
		s.refusal = cmp.Or(s.refusal, err)
	default:
		s.outage = cmp.Or(s.outage, err)
	}
}
