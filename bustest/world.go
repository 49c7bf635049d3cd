package bustest

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

// World is one run of a scenario: its services, their storage and a clock. The
// services move only while the scenario waits, in Settle, Advance or a request.
// Report failures through the World, which stands in for a *testing.T.
type World struct {
	ctx     context.Context
	stop    context.CancelFunc
	began   time.Time
	chaos   *chaos
	store   *memory.Store
	blobs   *memory.Blobs
	backend *backend.Backend
	// archive holds the sagas that housekeeping has deleted.
	archive *backend.Backend
	client  *sendonly.Client
	// changed tells the scheduler to look again, and played that the scenario is over.
	changed, played chan struct{}
	working         sync.WaitGroup

	// mu is never held while anything waits, which would stop the virtual clock.
	mu sync.Mutex
	queues
	// hosts has the running builds that read each queue. builds counts those that
	// were ever started, and turns the messages that they have shared.
	hosts         map[string][]*host
	builds, turns map[string]int
	processes     []*process
	parked        []*call
	yielded       []*call
	pause         *pause
	relays        relays
	isOver        bool
	// timers are the schedules of the running builds, and idleSince is when only ticks were left to wait for.
	timers    []*timer
	idleSince time.Time
	// steps counts the scheduler's decisions, and deliveries those that began one.
	steps, deliveries int
	sends             []collect.Send
	notes             []note
	failures          []string
}

func newWorld(ctx context.Context, c *chaos) *World {
	w := &World{
		began: time.Now(), chaos: c, store: memory.NewStore(), blobs: memory.NewBlobs(),
		changed: make(chan struct{}, 1), played: make(chan struct{}),
		queues: queues{exists: map[string]bool{}}, hosts: map[string][]*host{},
		builds: map[string]int{}, turns: map[string]int{},
	}
	w.ctx, w.stop = context.WithCancel(ctx)
	w.backend, w.archive = w.newBackend(nil), newArchive()
	w.client = sendonly.New(w.backend, sendonly.WithOutgoingHook(w.noteOwnSend))
	return w
}

func (w *World) play(scenario func(*World)) {
	defer close(w.played)
	defer w.end()
	defer func() {
		if cause := recover(); cause != nil {
			w.Errorf("panic: %v\n%s", cause, debug.Stack())
		}
	}()
	scenario(w)
}

// Send queues a message for a service. An error fails the scenario.
func (w *World) Send(msg any, service string, opts ...bus.Option) {
	w.must(w.client.Send(w.ctx, msg, service, opts...))
}

// Publish queues an event for a topic's subscribers. An error fails the scenario.
func (w *World) Publish(msg any, topic string, opts ...bus.Option) {
	w.must(w.client.Publish(w.ctx, msg, topic, opts...))
}

// Client is for requests, scheduling and code under test that sends. Its calls
// meet no faults.
func (w *World) Client() *sendonly.Client { return w.client }

// Backend is for readers and clients of your own. Its calls meet no faults.
func (w *World) Backend() *backend.Backend { return w.backend }

// Context ends with the scenario.
func (w *World) Context() context.Context { return w.ctx }

// Settle runs the services until they are quiet. The clock moves as far as
// retries, limits, redeliveries and faults need. What remains are timeouts and delayed
// messages that are not yet due, retries and turns more than an hour off, and messages for
// services that were not started. If quiet never comes, the scenario fails.
func (w *World) Settle() { w.wait(&pause{untilQuiet: true}) }

// Advance moves the clock by exactly d, and runs all that is due on the way, each
// at its time. That includes recurring messages, and housekeeping, which deletes finished
// sagas and forgets handled messages after the retention period of 7 days.
func (w *World) Advance(d time.Duration) {
	if d < 0 {
		w.Fatalf("the clock cannot go back by %v: pass a positive duration to Advance", -d)
	}
	w.wait(&pause{until: time.Now().Add(d)})
}

func (w *World) wait(p *pause) {
	p.over = make(chan struct{})
	w.mu.Lock()
	w.pause, w.idleSince = p, time.Time{}
	w.wakeWaitingTimers()
	w.mu.Unlock()
	w.poke()
	select {
	case <-p.over:
	case <-w.ctx.Done():
		runtime.Goexit()
	}
}

// Saga returns the instance with a key, of the saga that a service registered
// under a name. Its Status is empty if there is none. Pass the saga's
// [saga.Version], if it has one. Any other error fails the scenario. Unlike a
// reader, it also shows a finished saga that housekeeping has deleted.
func Saga[D any](w *World, service, name, key string, opts ...saga.Option) saga.Snapshot[D] {
	snapshot, err := saga.NewReader[D](w.backend, service, name, opts...).Get(w.ctx, key)
	if errors.Is(err, saga.ErrNotFound) {
		snapshot, err = saga.NewReader[D](w.archive, service, name, opts...).Get(w.ctx, key)
	}
	if !errors.Is(err, saga.ErrNotFound) {
		w.must(err)
	}
	return snapshot
}

// Logf adds a line to the trace. Handlers may call it too.
func (w *World) Logf(format string, args ...any) {
	w.note(nil, "%s", fmt.Sprintf(format, args...))
}

// Errorf fails the scenario, and lets it go on. Handlers may call it too.
func (w *World) Errorf(format string, args ...any) {
	failure := fmt.Sprintf(format, args...)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failures = append(w.failures, failure)
}

// Fatalf is Errorf and then FailNow.
func (w *World) Fatalf(format string, args ...any) {
	w.Errorf(format, args...)
	w.FailNow()
}

// FailNow fails the scenario, and ends it and the calling goroutine.
func (w *World) FailNow() {
	if !w.hasFailed() {
		w.Errorf("the scenario called FailNow")
	}
	w.end()
	runtime.Goexit()
}

func (w *World) must(err error) {
	if err != nil {
		w.Fatalf("%v", err)
	}
}

func (w *World) hasFailed() bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return len(w.failures) > 0
}

func (w *World) reason() string { return strings.Join(w.failures, "\n") }

func (w *World) end() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.isOver = true
	w.poke()
}

func (w *World) poke() {
	select {
	case w.changed <- struct{}{}:
	default:
	}
}
