package inspect

import (
	"context"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	// sweepLease is also how long messages stay hidden after a sweep is killed.
	sweepLease = 2 * time.Minute
	batchSize  = 128
	// parallelCalls lets the drivers merge calls, and hides a network's delay.
	parallelCalls = 32
	pollWait      = 200 * time.Millisecond
	// patientPolls is how often a sweep looks for messages that were counted and
	// do not come. A broker that pushes can be slow to start.
	patientPolls = 15
)

// sweeper holds the messages that a sweep has passed, so that it sees each once.
type sweeper struct {
	receiver transport.Receiver
	held     []heldLease
}

type heldLease struct {
	transport.Lease
	renewAt time.Time
}

func halfwayTo(t time.Time) time.Time { return time.Now().Add(time.Until(t) / 2) }

// hold keeps deliveries hidden until the sweep ends, and then gives them back.
func (s *sweeper) hold(deliveries ...transport.Delivery) {
	for _, d := range deliveries {
		s.held = append(s.held, heldLease{Lease: d.Lease, renewAt: halfwayTo(d.Until)})
	}
}

// sweep receives up to limit messages of a queue, and passes them in batches to
// visit, which settles or holds each and reports whether to go on. It returns how
// many messages were counted and not seen. An end of ctx takes effect between
// batches, since a call that is cut off would leave its messages in doubt.
func (in *Inspector) sweep(ctx context.Context, queue string, limit int, visit func(*sweeper, []transport.Delivery) bool) (unseen int, err error) {
	stored, _ := in.sweeping.LoadOrStore(queue, make(chan struct{}, 1))
	turn := stored.(chan struct{})
	select {
	case turn <- struct{}{}:
		defer func() { <-turn }()
	case <-ctx.Done():
		return 0, ctx.Err()
	}
	counts, err := in.backend.Transport.Count(ctx, in.backend.Queue(queue))
	if err != nil {
		return 0, err
	}
	// The bound ends a sweep of a queue that fills as fast as it is read.
	limit = min(limit, 2*counts.Total+batchSize)
	// A queue that another process has just made may not take receivers yet.
	receiver, err := in.backend.Patient().Listen(ctx, in.backend.Queue(queue), transport.ListenOptions{
		Lease: sweepLease, Prefetch: min(limit, counts.Total+1), MustExist: true,
	})
	if err != nil {
		return 0, err
	}
	s := &sweeper{receiver: receiver}
	defer func() { err = errors.Join(err, s.giveBack(ctx), receiver.Close()) }()

	seen, visible := 0, counts.Total-max(counts.Hidden, 0)
	for emptyPolls := 0; seen < limit && emptyPolls < patientPolls; {
		if err := errors.Join(ctx.Err(), s.renew(ctx)); err != nil {
			return 0, err
		}
		// Past the count, which is approximate, it asks for twice as many each time.
		batch, err := s.receive(ctx, min(batchSize, limit-seen, max(visible-seen, seen-visible, 1)))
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
func (s *sweeper) receive(ctx context.Context, n int) (batch []transport.Delivery, err error) {
	ctx, cancel := uninterrupted(ctx)
	defer cancel()
	for len(batch) < n {
		more, err := s.receiver.Receive(ctx, n-len(batch), pollWait)
		if batch = append(batch, more...); err != nil {
			s.hold(batch...)
			return nil, err
		}
		if len(more) == 0 {
			break
		}
	}
	return batch, nil
}

// uninterrupted lets a call finish after ctx has ended, well within a lease.
func uninterrupted(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), sweepLease/4)
}

func (s *sweeper) renew(ctx context.Context) error {
	renewals, ctx := errgroup.WithContext(ctx)
	renewals.SetLimit(parallelCalls)
	now := time.Now()
	for i := range s.held {
		if h := &s.held[i]; now.After(h.renewAt) && ctx.Err() == nil {
			renewals.Go(func() error {
				ctx, cancel := uninterrupted(ctx)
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
	return nil
}

// giveBack stops at the first failure, since in an outage each would take long.
func (s *sweeper) giveBack(ctx context.Context) error {
	returns, failed := errgroup.WithContext(context.WithoutCancel(ctx))
	returns.SetLimit(parallelCalls)
	for _, h := range s.held {
		if failed.Err() != nil {
			break
		}
		returns.Go(func() error {
			ctx, cancel := storage.Grace(ctx)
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
