// Package bustest tests handlers and sagas with no back end.
//
// [NewBus] and [NewInstance] are for one call of a handler or a step. [Run] runs
// whole services in memory and on virtual time. [Explore] runs them many times,
// with the reordering, duplicates, outages and crashes that production has.
package bustest

import (
	"fmt"
	"math"
	"testing"
	"testing/synctest"
	"time"
)

// Run runs a scenario once, with no faults and with messages handled in the order
// in which they are due. If it fails, the test fails with the flow of messages.
//
// The scenario runs in a [testing/synctest] bubble, so package time is virtual for
// it and for all handlers. It must create what they share, and use no network.
func Run(t *testing.T, scenario func(w *World)) {
	t.Helper()
	if w := simulate(t, scenario, nil); w.hasFailed() {
		t.Fatalf("%s\n\n%s", w.reason(), w.Trace())
	}
}

// Explore runs a scenario as [Run] does, once for each of many seeds. A seed
// chooses the order of deliveries and storage calls, and up to four faults: a
// message is duplicated, delayed, or held until a timeout is due; a copy stays in a
// backlog past the retention period; a call fails or loses its response; storage is
// out of reach; a worker crashes, or freezes until its lease has run out. The
// scenario should check what must hold even so.
//
// If a schedule fails, the test fails with its trace and its seed. The same seed
// gives the same trace, as long as the scenario, its handlers and the version of
// Sagabus are the same, and the handlers use no other source of chance.
func Explore(t *testing.T, scenario func(w *World), opts ...Option) {
	t.Helper()
	if f := Find(t, scenario, opts...); f != nil {
		t.Fatal(f)
	}
}

// Failure is a schedule in which a scenario failed.
type Failure struct {
	Seed uint64
	// Reason is what the scenario reported, and Trace is its [World.Trace].
	Reason, Trace string
}

// String returns the report that [Explore] prints.
func (f *Failure) String() string {
	return fmt.Sprintf("%s\n\n%s\nTo replay this schedule, pass bustest.WithSeed(%d).", f.Reason, f.Trace, f.Seed)
}

// shorteningTries is how many more seeds are tried for a shorter failure.
const shorteningTries = 100

// Find is [Explore] that returns the failure, or nil, and leaves the test passing.
// Of the failures among the first and the next 100 seeds, it is the shortest.
func Find(t *testing.T, scenario func(w *World), opts ...Option) *Failure {
	t.Helper()
	c := config{first: 1, schedules: 300, maxDelay: math.MaxInt64}
	for _, opt := range opts {
		opt(&c)
	}
	if c.schedules < 1 || c.maxDelay < 0 {
		t.Fatalf("bustest got %d schedules and a longest delay of %v: pass at least 1 to WithSchedules, and at least 0 to WithMaxDelay", c.schedules, c.maxDelay)
	}
	if c.isReplay {
		c.schedules = 1
	}
	var shortest *World
	for n := 0; n < c.schedules; n++ {
		w := simulate(t, scenario, newChaos(c.first+uint64(n), c.maxDelay))
		if !w.hasFailed() {
			continue
		}
		if shortest == nil || len(w.notes) < len(shortest.notes) {
			shortest = w
		}
		if c.schedules = min(c.schedules, n+1+shorteningTries); t.Failed() {
			break // further failures could not be told from this one
		}
	}
	if shortest == nil {
		return nil
	}
	return &Failure{Seed: shortest.chaos.seed, Reason: shortest.reason(), Trace: shortest.Trace()}
}

// Option configures an exploration. A bad value fails the test.
type Option func(*config)

type config struct {
	first     uint64
	isReplay  bool
	schedules int
	maxDelay  time.Duration
}

// WithSchedules tries the seeds from 1 to n. The default is 300.
func WithSchedules(n int) Option { return func(c *config) { c.schedules = n } }

// WithSeed runs only the schedule with this seed, whatever [WithSchedules] says.
func WithSeed(seed uint64) Option { return func(c *config) { c.first, c.isReplay = seed, true } }

// WithMaxDelay bounds how long one fault holds a message back. By default a message
// may wait for any pending timeout, however far off. A crash, a freeze or an
// outage still costs about a lease.
func WithMaxDelay(d time.Duration) Option { return func(c *config) { c.maxDelay = d } }

// simulate runs one schedule. With no chaos, it is the plain one.
func simulate(t *testing.T, scenario func(*World), c *chaos) (w *World) {
	hadFailed := t.Failed()
	synctest.Test(t, func(t *testing.T) {
		w = newWorld(t.Context(), c)
		go w.play(scenario)
		w.schedule()
		w.close()
	})
	if t.Failed() && !hadFailed && !w.hasFailed() {
		w.failures = append(w.failures, "the scenario failed the test")
	}
	return w
}
