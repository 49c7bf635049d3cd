package receive

import (
	"maps"
	"sync"
	"time"

	"github.com/sagabus/sagabus/transport"
)

const (
	// awaitedPoll is the longest pause between two looks for a reply, and awaitedFor is how
	// long after its question that holds. Slower replies are not worth the requests.
	awaitedPoll = 400 * time.Millisecond
	awaitedFor  = time.Minute
	maxAskers   = 1000
)

// Asker is a saga instance.
type Asker struct{ Saga, Instance string }

// Awaited tells a loop that replies are expected, so that it does not slow its polling
// down. It does nothing where the receiver needs no polling. The zero value is ready.
type Awaited struct {
	mu     sync.Mutex
	poller transport.Poller
	until  map[Asker]time.Time
	// isDozing means that the loop is in a pause of more than awaitedPoll.
	isDozing bool
}

// Expect says that an instance has just sent a question.
func (a *Awaited) Expect(asker Asker) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.poller == nil {
		return
	}
	if len(a.until) >= maxAskers {
		asker = Asker{} // stands for all that find no room
	}
	if a.until[asker] = time.Now().Add(awaitedFor); a.isDozing {
		a.isDozing = false
		a.poller.EndWait()
	}
}

// Forget says that an instance needs no more replies.
func (a *Awaited) Forget(asker Asker) {
	a.mu.Lock()
	defer a.mu.Unlock()
	delete(a.until, asker)
}

// shorten returns the pause for a receive that begins now.
func (a *Awaited) shorten(r transport.Receiver, pause time.Duration) time.Duration {
	poller, isPoller := r.(transport.Poller)
	if a == nil || !isPoller {
		return pause
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.poller = poller; a.until == nil {
		a.until = map[Asker]time.Time{}
	}
	if pause > awaitedPoll {
		now := time.Now()
		if maps.DeleteFunc(a.until, func(_ Asker, until time.Time) bool { return now.After(until) }); len(a.until) > 0 {
			pause = awaitedPoll
		}
	}
	a.isDozing = pause > awaitedPoll
	return pause
}
