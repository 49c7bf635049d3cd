package bustest

import (
	"cmp"
	"math"
	"math/rand/v2"
	"slices"
	"time"
)

// fault is what the scheduler does to a call.
type fault int

const (
	noFault fault = iota
	crashBefore
	failure
	outage
	freeze
	crashAfter
	lostResponse
	// abandoned is the end of a call whose process is gone.
	abandoned
)

const (
	// maxFaults is one short of the crashes that make a message poison.
	maxFaults = 4
	// outageLength outlasts the time for which a worker repeats a call.
	outageLength = 25 * time.Second
	shortDelay   = 10 * time.Second
)

// chaos makes a schedule's choices. A nil one makes those of a plain run.
type chaos struct {
	seed     uint64
	random   *rand.Rand
	maxDelay time.Duration
	// rate is the chance of a fault at each step, while any are left.
	rate       float64
	faultsLeft int
	// stickiness is the chance that work in progress goes on before more begins.
	stickiness float64
}

// newChaos gives each seed a temper of its own. A high rate piles faults onto one
// message, and a low one saves them for late in a long scenario.
func newChaos(seed uint64, maxDelay time.Duration) *chaos {
	random := rand.New(rand.NewPCG(seed, 0x5a6ab05))
	return &chaos{
		seed: seed, random: random, maxDelay: maxDelay,
		rate: 0.25 * math.Pow(0.04, random.Float64()), faultsLeft: 1 + random.IntN(maxFaults), stickiness: 0.45 * float64(random.IntN(3)),
	}
}

func (c *chaos) choose(actions []action) action {
	if c == nil || actions[0].call != nil && c.random.Float64() < c.stickiness {
		return actions[0]
	}
	return actions[c.random.IntN(len(actions))]
}

func (c *chaos) strikes(weight float64) bool {
	if c == nil || c.faultsLeft == 0 || c.random.Float64() >= c.rate*weight {
		return false
	}
	c.faultsLeft--
	return true
}

func (c *chaos) callFault(what operation) fault {
	if !c.strikes(1) {
		return noFault
	}
	last := lostResponse
	if what == reading || what == downloading {
		last = freeze // after a read is the same as before it
	}
	return crashBefore + fault(c.random.IntN(int(last)))
}

func (c *chaos) upTo(d time.Duration) time.Duration {
	return time.Duration(c.random.Float64() * float64(d))
}

// disturb may duplicate or delay a message that is about to be delivered, and
// reports whether it did. The caller holds the mutex.
func (w *World) disturb(m *message) bool {
	// A delivery makes several calls, so it takes more weight to get its share.
	const weight = 3
	c, now := w.chaos, time.Now()
	if !c.strikes(weight) {
		return false
	}
	kind := c.random.IntN(3)
	if kind == 0 && c.random.IntN(3) == 0 && w.addLateCopy(m) {
		return true
	}
	if kind == 0 {
		w.add(&message{queue: m.queue, body: m.body, enqueuedAt: m.enqueuedAt, visibleAt: now})
		w.addQueueNote("! duplicates %s", wire(m.body))
		return true
	}
	m.backlogSince = cmp.Or(m.backlogSince, now)
	rivals := slices.DeleteFunc(slices.Clone(w.messages), func(other *message) bool {
		return !other.isScheduled || !other.backlogSince.IsZero() || !other.visibleAt.After(now) || other.visibleAt.Sub(now) > c.maxDelay
	})
	if kind == 1 && len(rivals) > 0 {
		rival := rivals[c.random.IntN(len(rivals))]
		m.visibleAt = rival.visibleAt
		w.addQueueNote("! holds %s until %s is due", wire(m.body), wire(rival.body))
	} else {
		m.visibleAt = now.Add(c.upTo(min(shortDelay, c.maxDelay)))
		w.addQueueNote("! delays %s by %s", wire(m.body), span(m.visibleAt.Sub(now)))
	}
	m.isScheduled = false
	return true
}
