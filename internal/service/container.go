package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/catalog"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/history"
	"github.com/sagabus/sagabus/internal/housekeeping"
	"github.com/sagabus/sagabus/internal/names"
	"github.com/sagabus/sagabus/internal/receive"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/internal/worker"
	"github.com/sagabus/sagabus/transport"
)

// Container is a service's registrations and, once used, what they became.
type Container struct {
	Name   string
	Config Config

	registrations [Route + 1][]func(*Wiring)

	// lifeCycle orders Start, Stop and the first use. Handlers never take it, so
	// they may call the container while it drains.
	lifeCycle sync.Mutex
	ready     atomic.Pointer[Ready]
}

// Ready is a wired container.
type Ready struct {
	Worker *worker.Worker
	Keeper housekeeping.Keeper

	config  Config
	loop    atomic.Pointer[receive.Loop]
	closers []func(context.Context) error
	// nextRound is when a hosted container next keeps house, in Unix nanoseconds.
	nextRound atomic.Int64
	// history is nil while it is off.
	history    *history.Recorder
	isStopping atomic.Bool
}

// Register adds a step to the wiring. It panics once that has happened, since
// the registration would otherwise be ignored without a word.
func (c *Container) Register(phase Phase, register func(*Wiring)) {
	if c.ready.Load() != nil {
		panic(fmt.Sprintf("sagabus: the service %q is already in use: register everything before Start, Handle or Invoke", c.Name))
	}
	c.lifeCycle.Lock()
	defer c.lifeCycle.Unlock()
	c.registrations[phase] = append(c.registrations[phase], register)
}

// Current returns the wired container, or nil.
func (c *Container) Current() *Ready { return c.ready.Load() }

// Use returns the wired container, and wires it the first time.
func (c *Container) Use(ctx context.Context) (*Ready, error) {
	if r := c.ready.Load(); r != nil {
		return r, nil
	}
	c.lifeCycle.Lock()
	defer c.lifeCycle.Unlock()
	return c.use(ctx)
}

func (c *Container) use(ctx context.Context) (*Ready, error) {
	if r := c.ready.Load(); r != nil {
		return r, nil
	}
	r, err := c.Prepare(ctx, c.Config)
	if err != nil {
		return nil, err
	}
	if err := r.observe(); err != nil {
		return nil, errors.Join(fmt.Errorf("the service %s cannot start: %w", r.Worker.Service, err), r.Close(ctx))
	}
	c.ready.Store(r)
	return r, nil
}

// Start begins to receive and to keep house.
func (c *Container) Start(ctx context.Context) error {
	c.lifeCycle.Lock()
	defer c.lifeCycle.Unlock()
	wasInUse := c.ready.Load() != nil
	r, err := c.use(ctx)
	if err != nil {
		return err
	}
	if r.loop.Load() != nil {
		return fmt.Errorf("the service %s is already running: call Start or Run once", r.Worker.Service)
	}
	if err = r.start(ctx); err != nil && !wasInUse {
		c.ready.Store(nil)
		err = errors.Join(err, r.Close(ctx))
	}
	return err
}

// Stop drains the container and frees what it opened. It can be started again.
func (c *Container) Stop(ctx context.Context) error {
	c.lifeCycle.Lock()
	defer c.lifeCycle.Unlock()
	r := c.ready.Load()
	if r == nil {
		return nil
	}
	defer c.ready.Store(nil)
	r.isStopping.Store(true)
	return r.Close(ctx)
}

func (r *Ready) start(ctx context.Context) error {
	w := r.Worker
	config := receive.Config{
		Backend: w.Backend, Queue: w.Queue, Logger: w.Backend.Logger,
		Concurrency: r.config.Concurrency, Lease: w.Lease, MaxPoll: r.config.MaxPoll,
		Process: func(ctx context.Context, d transport.Delivery, turn *receive.Turn) {
			_ = w.Process(ctx, d, turn) // it has logged the error, and the lease will expire
		},
		Unstarted: w.Excuse,
	}
	if names.IsTemporary(w.Service) {
		config.Temporary = w.Backend.TemporaryIdle
	}
	// The span around a program's start is no parent for all its messages.
	ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	loop, err := receive.Start(ctx, config)
	if err != nil {
		return err
	}
	r.loop.Store(loop)
	catalog.Announce(ctx, w.Backend, catalog.Service{Name: w.Service, PoisonQueue: w.PoisonQueue})
	keeping, stopKeeping := context.WithCancel(context.WithoutCancel(ctx))
	var keeper sync.WaitGroup
	keeper.Go(func() { r.Keeper.Run(keeping, loop.CaughtUp) })
	keeper.Go(func() { r.keepSweeping(keeping) })
	r.onClose(func(ctx context.Context) error {
		stopKeeping()
		defer keeper.Wait()
		return loop.Stop(ctx)
	})
	return nil
}

// Loop returns the receive loop, or nil if the container was not started.
func (r *Ready) Loop() *receive.Loop { return r.loop.Load() }

func (r *Ready) onClose(f func(context.Context) error) { r.closers = append(r.closers, f) }

// Close undoes, last first, what preparing and starting did.
func (r *Ready) Close(ctx context.Context) error {
	var errs []error
	for _, closer := range slices.Backward(r.closers) {
		if ctx.Err() != nil && len(errs) > 0 {
			var cancel context.CancelFunc
			ctx, cancel = storage.Grace(ctx) // the drain has used up the caller's time
			defer cancel()
		}
		errs = append(errs, closer(ctx))
	}
	return errors.Join(errs...)
}

// hostedRoundLimit bounds the housekeeping that one hosted message pays for.
const hostedRoundLimit = 5 * time.Second

// Host processes a message from a host's queue. No process of a host is sure to
// stay up, so housekeeping rides along with the messages.
func (r *Ready) Host(ctx context.Context, d transport.Delivery) error {
	err := r.Worker.Host(ctx, d)
	if r.history != nil {
		r.history.Flush(ctx)
	}
	if err != nil {
		return err
	}
	now, due := time.Now(), r.nextRound.Load()
	if r.loop.Load() != nil || now.UnixNano() < due || !r.nextRound.CompareAndSwap(due, now.Add(r.Keeper.Interval()).UnixNano()) {
		return nil
	}
	// The queue has been worked off up to about when this message entered it.
	caughtUp := d.EnqueuedAt
	if e, err := envelope.Parse(d.Body); err == nil && caughtUp.IsZero() {
		caughtUp = e.Time
	}
	if caughtUp.After(now) {
		caughtUp = now
	}
	ctx, cancel := context.WithTimeout(ctx, hostedRoundLimit)
	defer cancel()
	r.Keeper.Round(ctx, caughtUp)
	r.SweepHistory(ctx)
	return nil
}
