// Package receive is the receive loop: it takes batches from a queue, keeps
// their leases alive, and runs a bounded number of them at a time.
package receive

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Defaults of the settings that users can change.
const (
	DefaultConcurrency = 32
	DefaultLease       = 30 * time.Second
	DefaultMaxPoll     = 3 * time.Second
)

// DrainTime is how long a Run lets handlers finish after its context has ended.
const DrainTime = 25 * time.Second

const (
	minPoll    = 50 * time.Millisecond
	maxBatch   = 256
	maxLimited = 1024
	// passOnPause is how long a loop leaves the queue to a process with other handlers.
	passOnPause = 250 * time.Millisecond
	// cancelGrace is how long cancelled handlers get to give their messages back.
	cancelGrace = 2 * time.Second
)

// Config describes a loop.
type Config struct {
	Backend *storage.Backend
	// Queue is the name without the environment's prefix.
	Queue       string
	Concurrency int
	Lease       time.Duration
	MaxPoll     time.Duration
	Temporary   time.Duration
	Logger      *slog.Logger
	// Pause is nil for a queue that cannot be paused.
	Pause *catalog.PauseWatch
	// Awaited is nil for a queue that gets no replies to sagas.
	Awaited *Awaited
	// Process settles a delivery. Its context ends when the lease is lost or a
	// stop runs out of time.
	Process func(ctx context.Context, d transport.Delivery, slot *Slot)
	// Unstarted, if set, returns the body with which a delivery goes back when the
	// loop stops before it began. Nil leaves the body as it is.
	Unstarted func(d transport.Delivery) []byte

	// Demand, if set, paces the loop for a consumer that takes messages one by one. Each
	// value asks for one call of Process, and the queue is read only for that. A value
	// other than zero is a deadline: if a read after it finds nothing, Idle is called
	// instead, with the error of that read.
	Demand <-chan time.Time
	Idle   func(error)
	// Prefetch is how many messages are taken at a time. Zero leaves that to Concurrency.
	Prefetch int
}

// Loop reads one queue.
type Loop struct {
	Config
	receiver atomic.Pointer[transport.Receiver]

	// slots bounds the running messages. Those that only wait, for a saga's lock
	// or for their commit, sends and acknowledgement, count against the other two.
	slots, parking, settling *semaphore.Weighted
	stuck                    stuckSlots
	// limited bounds those that are about to get their turn at a rate or a cap.
	limited *semaphore.Weighted
	// unsettled counts the deliveries in hand, and passedOn how many of the latest,
	// in a row, were for another process.
	unsettled, passedOn atomic.Int64

	receiving, working         context.Context
	stopReceiving, stopWorking context.CancelFunc
	held                       sync.WaitGroup
	// receivingEnded is closed once the messages that never began have been given back.
	receivingEnded chan struct{}
	givingBack     sync.WaitGroup

	// isAsked and deadline are the value from Demand that has not been answered yet.
	isAsked  bool
	deadline time.Time

	// hasReceived is cleared by each look of watchPause.
	isPaused, hasReceived atomic.Bool

	caughtUp atomic.Int64
	failure  atomic.Pointer[error]
}

// Start opens the queue and begins to receive. The loop keeps the context's
// values and outlives its cancellation.
func Start(ctx context.Context, c Config) (*Loop, error) {
	l := &Loop{
		Config:         c,
		receivingEnded: make(chan struct{}),
		slots:          semaphore.NewWeighted(int64(c.Concurrency)),
		parking:        semaphore.NewWeighted(int64(max(128, 4*c.Concurrency))),
		limited:        semaphore.NewWeighted(maxLimited),
		settling:       semaphore.NewWeighted(int64(2 * c.Concurrency)),
	}
	if err := l.listen(ctx); err != nil {
		return nil, err
	}
	l.working, l.stopWorking = context.WithCancel(context.WithoutCancel(ctx))
	l.receiving, l.stopReceiving = context.WithCancel(l.working)
	l.stuck.usable, l.stuck.endUsable = context.WithCancel(l.receiving)
	if l.Pause != nil {
		l.checkPause()
		l.held.Go(l.watchPause)
	}
	l.held.Go(l.run)
	return l, nil
}

func (l *Loop) listen(ctx context.Context) error {
	queue, prefetch := l.Backend.Queue(l.Queue), cmp.Or(l.Prefetch, l.Concurrency+l.batch())
	receiver, err := l.Backend.Listen(ctx, queue, transport.ListenOptions{
		Lease: l.Lease, Prefetch: prefetch, MayReadAhead: l.Demand == nil && l.Concurrency > 1, Temporary: l.Temporary,
	})
	if err != nil {
		return fmt.Errorf("opening the queue %s: %w", queue, err)
	}
	l.receiver.Store(&receiver)
	return nil
}

func (l *Loop) closeReceiver() {
	if receiver := l.receiver.Swap(nil); receiver != nil {
		if err := (*receiver).Close(); err != nil {
			l.Logger.Warn("closing the receiver failed", "error", err)
		}
	}
}

func (l *Loop) batch() int { return min(cmp.Or(l.Prefetch, l.Concurrency), maxBatch) }

func (l *Loop) run() {
	workers := newPool(&l.held)
	defer workers.close()
	defer close(l.receivingEnded)
	defer l.givingBack.Wait()
	polls := l.Backend.Backoff(minPoll, l.MaxPoll+l.MaxPoll/6) // so that jitter seldom shortens the longest pause
	for empty := 0; l.awaitDemand(l.receiving); {
		l.waitWhileHalted()
		receiver := l.receiver.Load()
		if receiver == nil || l.receiving.Err() != nil {
			return
		}
		asked, pause := time.Now(), l.Awaited.shorten(*receiver, min(polls.Pause(empty+1), l.MaxPoll))
		deadline := l.deadline
		if !deadline.IsZero() {
			pause = min(pause, max(deadline.Sub(asked), minPoll))
		}
		batch, err := (*receiver).Receive(l.receiving, l.batch(), pause)
		if empty++; len(batch) > 0 {
			empty = 0
			isForOthers := l.passedOn.Load() >= int64(len(batch))
			if l.begin(workers, batch); isForOthers {
				backoff.Sleep(l.receiving, l.Backend.Jitter(passOnPause))
			}
		}
		if l.receiving.Err() != nil {
			return
		}
		if len(batch) == 0 && !deadline.IsZero() && !asked.Before(deadline) {
			l.isAsked = false
			l.Idle(err)
		} else if l.noteHealth(err); err != nil {
			backoff.Sleep(l.receiving, pause)
		} else {
			l.noteProgress(asked, batch)
		}
	}
}

// awaitDemand waits until a message is wanted, and reports false if the context ends first.
func (l *Loop) awaitDemand(ctx context.Context) bool {
	if l.Demand != nil && !l.isAsked {
		select {
		case l.deadline = <-l.Demand:
			l.isAsked = true
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// begin starts the deliveries in order, each when a slot is free.
func (l *Loop) begin(workers pool, batch []transport.Delivery) {
	leases := make([]*heldLease, len(batch))
	for i, d := range batch {
		leases[i] = holdLease(l, d)
	}
	l.hasReceived.Store(true)
	l.checkPause()
	usable := l.usable()
	for i, d := range batch {
		h := leases[i]
		d.Lease = h
		if !l.awaitDemand(usable) || l.slots.Acquire(usable, 1) != nil {
			l.givingBack.Go(func() { h.giveBack(d) })
			continue
		}
		h.slot.place, l.isAsked = l.slots, false
		workers.do(func() {
			defer h.close()
			if h.ctx.Err() == nil || l.Demand != nil {
				l.Process(h.ctx, d, &h.slot)
			}
		})
	}
}

// noteHealth logs the start and the end of an outage, not each failed poll.
func (l *Loop) noteHealth(err error) {
	if err == nil {
		if l.failure.Swap(nil) != nil {
			l.Logger.Info("receiving works again")
		}
	} else if l.failure.Swap(&err) == nil {
		l.Logger.Error("receiving failed and will be retried", "error", err)
	}
}

// Err returns the error of the latest receive.
func (l *Loop) Err() error {
	if err := l.failure.Load(); err != nil {
		return *err
	}
	return nil
}

// noteProgress relies on queues being roughly first in, first out: what was
// sent before the oldest message of a batch has been delivered.
func (l *Loop) noteProgress(asked time.Time, batch []transport.Delivery) {
	reached := asked
	for _, d := range batch {
		if d.EnqueuedAt.Before(reached) {
			reached = d.EnqueuedAt
		}
	}
	if micros := reached.UnixMicro(); micros > l.caughtUp.Load() {
		l.caughtUp.Store(micros)
	}
}

// CaughtUp returns the time up to which the queue is known to be drained.
func (l *Loop) CaughtUp() time.Time { return time.UnixMicro(l.caughtUp.Load()) }

// StopReceiving returns once the messages that have not begun are back in the queue.
func (l *Loop) StopReceiving() {
	l.stopReceiving()
	<-l.receivingEnded
}

// Stop gives back the waiting messages and lets the running ones finish. When
// the context ends first, it cancels them and returns its error.
func (l *Loop) Stop(ctx context.Context) (err error) {
	l.stopReceiving()
	defer l.stopWorking()
	drained := make(chan struct{})
	go func() {
		l.held.Wait()
		close(drained)
	}()
	select {
	case <-drained:
	case <-ctx.Done():
		err = fmt.Errorf("handlers were still running and were cancelled; their messages will come again: %w", context.Cause(ctx))
		l.stopWorking()
		select {
		case <-drained:
		case <-time.After(cancelGrace):
		}
	}
	l.closeReceiver()
	return err
}
