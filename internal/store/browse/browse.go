// Package browse reads through a queue without consuming it, by holding each
// message until the end.
package browse

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	// sweepLease is also how long messages stay hidden after a sweep is killed.
	sweepLease = 2 * time.Minute
	// BatchSize is the most that a sweep shows at once.
	BatchSize = 128
	// ParallelCalls lets the drivers merge calls, and hides a network's delay.
	ParallelCalls = 32
	pollWait      = 200 * time.Millisecond
	// patientPolls is how often a sweep looks for messages that were counted and
	// do not come. A broker that pushes can be slow to start.
	patientPolls = 15
)

// Sweeper holds the messages that a sweep has passed, so that it sees each once.
type Sweeper struct {
	receiver transport.Receiver
	held     []heldLease
	// renewAt is the earliest of those in held, so that most batches need no look at them all.
	renewAt time.Time
}

type heldLease struct {
	transport.Lease
	renewAt time.Time
}

func halfwayTo(t time.Time) time.Time { return time.Now().Add(time.Until(t) / 2) }

// Hold keeps deliveries hidden until the sweep ends, and then gives them back.
func (s *Sweeper) Hold(deliveries ...transport.Delivery) {
	for _, d := range deliveries {
		h := heldLease{Lease: d.Lease, renewAt: halfwayTo(d.Until)}
		if s.held = append(s.held, h); len(s.held) == 1 || h.renewAt.Before(s.renewAt) {
			s.renewAt = h.renewAt
		}
	}
}

// Sweep receives up to limit messages of a queue, and passes them in batches to
// visit, which settles or holds each and reports whether to go on. It returns how
// many messages were counted and not seen. An end of ctx takes effect between
// batches, since a call that is cut off would leave its messages in doubt.
func Sweep(ctx context.Context, b *storage.Backend, queue string, limit int, visit func(*Sweeper, []transport.Delivery) bool) (unseen int, err error) {
	counts, err := b.Transport.Count(ctx, b.Queue(queue))
	if err != nil {
		return 0, err
	}
	// The bound ends a sweep of a queue that fills as fast as it is read.
	limit = min(limit, 2*counts.Total+BatchSize)
	// A queue that another process has just made may not take receivers yet.
	receiver, err := b.Patient().Listen(ctx, b.Queue(queue), transport.ListenOptions{
		Lease: sweepLease, Prefetch: min(limit, counts.Total+1), MustExist: true,
	})
	if err != nil {
		return 0, err
	}
	s := &Sweeper{receiver: receiver}
	defer func() { err = errors.Join(err, s.giveBack(ctx), receiver.Close()) }()

	seen, visible := 0, counts.Total-max(counts.Hidden, 0)
	for emptyPolls := 0; seen < limit && emptyPolls < patientPolls; {
		if err := errors.Join(ctx.Err(), s.renew(ctx)); err != nil {
			return 0, err
		}
		// Past the count, which is approximate, it asks for twice as many each time.
		batch, err := s.receive(ctx, min(BatchSize, limit-seen, max(visible-seen, seen-visible, 1)))
		if err != nil {
			return 0, err
		}
		if len(batch) == 0 {
			if emptyPolls++; seen >= visible {
				break
			}
			continue
		}
		if seen, emptyPolls = seen+len(batch), 0; !visit(s, batch) {
			break
		}
	}
	return max(counts.Total-seen, 0), nil
}

// receive takes n messages, or all that come. A broker that was left owing some
// would push those that are given back to a receiver that is about to close,
// where they would stay hidden for a lease.
func (s *Sweeper) receive(ctx context.Context, n int) (batch []transport.Delivery, err error) {
	ctx, cancel := Uninterrupted(ctx)
	defer cancel()
	for len(batch) < n {
		more, err := s.receiver.Receive(ctx, n-len(batch), pollWait)
		if batch = append(batch, more...); err != nil {
			s.Hold(batch...)
			return nil, err
		}
		if len(more) == 0 {
			break
		}
	}
	return batch, nil
}

// Uninterrupted lets a call finish after ctx has ended, well within a lease.
func Uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), sweepLease/4)
}

func (s *Sweeper) renew(ctx context.Context) error {
	now := time.Now()
	if len(s.held) == 0 || now.Before(s.renewAt) {
		return nil
	}
	renewals, ctx := errgroup.WithContext(ctx)
	renewals.SetLimit(ParallelCalls)
	for i := range s.held {
		if h := &s.held[i]; now.After(h.renewAt) && ctx.Err() == nil {
			renewals.Go(func() error {
				ctx, cancel := Uninterrupted(ctx)
				defer cancel()
				until, err := h.Renew(ctx)
				h.renewAt = halfwayTo(until)
				return err
			})
		}
	}
	if err := renewals.Wait(); err != nil {
		return fmt.Errorf("keeping messages hidden while reading past them: %w", err)
	}
	s.renewAt = slices.MinFunc(s.held, func(a, b heldLease) int { return a.renewAt.Compare(b.renewAt) }).renewAt
	return nil
}

// giveBack stops at the first failure, since in an outage each would take long.
func (s *Sweeper) giveBack(ctx context.Context) error {
	returns, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	returns.SetLimit(ParallelCalls)
	for _, h := range s.held {
		if failed.Err() != nil {
			break
		}
		returns.Go(func() error {
			ctx, cancel := storage.CleanupContext(ctx)
			defer cancel()
			if err := h.Requeue(ctx, nil, 0); !errors.Is(err, transport.ErrLeaseLost) {
				return err
			}
			return nil // it is back already
		})
	}
	if err := returns.Wait(); err != nil {
		return fmt.Errorf("some messages stay hidden for up to %s, and none is lost: %w", sweepLease, err)
	}
	return nil
}
