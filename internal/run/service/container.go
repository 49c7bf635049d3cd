package service

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/recurring"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Container is a service's registrations and, once used, what they became.
type Container struct {
	Name   string
	Config Config
	// Observe adds observers and chores, each time that the container is wired.
	Observe func(*Ready) error
	// HasSchedules is known before the wiring, for a host that needs a timer for them.
	HasSchedules bool

	registrations [Route + 1][]func(*Wiring)

	// lifeCycle orders Start, Stop and the first use. Handlers never take it, so
	// they may call the container while it drains.
	lifeCycle sync.Mutex
	ready     atomic.Pointer[Ready]
	// counters are those of the latest use, and outlive it.
	counters atomic.Pointer[worker.Counters]
}

// Ready is a wired container.
type Ready struct {
	Worker      *worker.Worker
	Housekeeper housekeeping.Housekeeper
	Chores      []Chore
	Schedules   []*recurring.Schedule
	// Flush, if set, stores what the observers hold, since a host may end the process
	// after any message.
	Flush func(context.Context)

	config   Config
	presence presence
	loop     atomic.Pointer[receive.Loop]
	closers  []func(context.Context) error
	// nextRound is when a hosted container next keeps house, in Unix nanoseconds.
	nextRound  atomic.Int64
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

// Counters returns the counts of the current or last use, or nil before the first.
func (c *Container) Counters() *worker.Counters { return c.counters.Load() }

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
	if err = c.Observe(r); err == nil {
		err = r.RegisterSchedules(ctx)
	}
	if err != nil {
		return nil, errors.Join(fmt.Errorf("the service %s cannot start: %w", r.Worker.Service, err), r.Close(ctx))
	}
	r.presence.process = r.Worker.Backend.NewID()
	r.OnClose(r.endPresence)
	c.counters.Store(&r.Worker.Counters)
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
		Backend: w.Backend, Queue: w.Queue, Logger: w.Backend.Logger, Pause: w.Pause, Awaited: &w.Awaited,
		Concurrency: r.config.Concurrency, Lease: w.LeaseTime, MaxPoll: r.config.MaxPoll,
		Process: func(ctx context.Context, d transport.Delivery, slot *receive.Slot) {
			_ = w.Process(ctx, d, slot) // it has logged the error, and the lease will expire
		},
		Unstarted: w.MarkUnstarted,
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
	r.renewPresence(ctx)
	background, stopBackground := context.WithCancel(context.WithoutCancel(ctx))
	var tasks sync.WaitGroup
	tasks.Go(func() { r.Housekeeper.Run(background, loop.CaughtUp) })
	tasks.Go(func() { r.repeat(background, Chore{Every: catalog.RenewEvery, Do: r.renewPresence}) })
	tasks.Go(func() { r.repeat(background, Chore{Every: busyAfter, Do: r.reportBusy}) })
	r.runSchedules(ctx, background, &tasks)
	for _, chore := range r.Chores {
		tasks.Go(func() { r.repeat(background, chore) })
	}
	r.OnClose(func(ctx context.Context) error {
		stopBackground()
		defer tasks.Wait()
		return loop.Stop(ctx)
	})
	return nil
}

// Loop returns the receive loop, or nil if the container was not started.
func (r *Ready) Loop() *receive.Loop { return r.loop.Load() }

// OnClose adds a step to Close.
func (r *Ready) OnClose(f func(context.Context) error) { r.closers = append(r.closers, f) }

// Close undoes, last first, what preparing and starting did.
func (r *Ready) Close(ctx context.Context) error {
	var errs []error
	for _, closer := range slices.Backward(r.closers) {
		if ctx.Err() != nil && len(errs) > 0 {
			var cancel context.CancelFunc
			ctx, cancel = storage.CleanupContext(ctx) // the drain has used up the caller's time
			defer cancel()
		}
		errs = append(errs, closer(ctx))
	}
	return errors.Join(errs...)
}
