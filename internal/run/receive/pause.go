package receive

import (
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// haltedPoll is how often a loop that takes no messages looks at its own state.
const haltedPoll = 5 * minPoll

// watchPause keeps the answer fresh while the loop has work, so that no message waits
// for a read, and while it is paused. An idle loop asks when its next message comes.
func (l *Loop) watchPause() {
	for backoff.Sleep(l.receiving, catalog.PauseCheckEvery) {
		if l.hasReceived.Swap(false) || l.unsettled.Load() > 0 || l.isPaused.Load() {
			l.Pause.Read(l.receiving)
			l.followPause()
		}
	}
}

// checkPause comes before the first receive, and between a receive and its messages.
func (l *Loop) checkPause() {
	if l.Pause.IsPaused(l.receiving) != l.isPaused.Load() {
		l.followPause()
	}
}

// followPause treats the messages in hand as a stop does: those that are running
// finish, and those that wait go back.
func (l *Loop) followPause() {
	l.stuck.mu.Lock()
	defer l.stuck.mu.Unlock()
	l.isPaused.Store(l.Pause.Last())
	l.updateUsable()
}

// waitWhileHalted leaves the queue alone for as long as the service is paused or nothing
// can run here. It closes the receiver, since a broker would go on pushing messages to it.
func (l *Loop) waitWhileHalted() {
	for wasStuck := false; l.receiving.Err() == nil; backoff.Sleep(l.receiving, min(haltedPoll, l.MaxPoll)) {
		isStuck, isOpen := l.IsStuck(), l.receiver.Load() != nil
		wasStuck = l.noteStuck(wasStuck, isStuck)
		var err error
		switch {
		case isStuck || l.isPaused.Load():
			if isOpen && l.unsettled.Load() == 0 && l.Temporary == 0 {
				l.closeReceiver()
			}
		case isOpen:
			return
		default:
			if err = l.listen(l.receiving); err == nil {
				return
			}
			l.noteHealth(err)
		}
		if l.isAsked && !l.deadline.IsZero() && !time.Now().Before(l.deadline) {
			l.isAsked = false
			l.Idle(err)
			l.awaitDemand(l.receiving)
		}
	}
}
