package receive

import (
	"context"
	"sync"
	"sync/atomic"
)

// stuckSlots counts the slots of handlers that go on running after their messages
// went back to the queue. Go cannot end such a handler, and it still uses whatever
// the limit on concurrency protects.
type stuckSlots struct {
	// owed counts those that have no slot yet. They get the next that are released.
	owed atomic.Int64

	mu    sync.Mutex
	count int
	// usable ends when the loop stops or is paused, or every slot is stuck.
	usable    context.Context
	endUsable context.CancelFunc
}

// KeepForStuckHandler takes a slot out of use until release is called.
func (s *Slot) KeepForStuckHandler() (release func()) {
	if s == nil {
		return func() {}
	}
	l := s.loop
	l.stuck.owed.Add(1)
	l.countStuck(1)
	return func() {
		l.countStuck(-1)
		l.releaseSlot()
	}
}

func (l *Loop) countStuck(change int) {
	l.stuck.mu.Lock()
	defer l.stuck.mu.Unlock()
	l.stuck.count += change
	l.updateUsable()
}

// updateUsable is called with the mutex held.
func (l *Loop) updateUsable() {
	if s := &l.stuck; s.count >= l.Concurrency || l.isPaused.Load() {
		s.endUsable()
	} else if s.usable.Err() != nil {
		s.usable, s.endUsable = context.WithCancel(l.receiving)
	}
}

func (l *Loop) releaseSlot() {
	for owed := l.stuck.owed.Load(); owed > 0; owed = l.stuck.owed.Load() {
		if l.stuck.owed.CompareAndSwap(owed, owed-1) {
			return
		}
	}
	l.slots.Release(1)
}

func (l *Loop) usable() context.Context {
	l.stuck.mu.Lock()
	defer l.stuck.mu.Unlock()
	return l.stuck.usable
}

// IsStuck reports whether every slot is held by a handler that was given up on.
func (l *Loop) IsStuck() bool {
	l.stuck.mu.Lock()
	defer l.stuck.mu.Unlock()
	return l.stuck.count >= l.Concurrency
}

// noteStuck logs a change, and returns the new state.
func (l *Loop) noteStuck(wasStuck, isStuck bool) bool {
	if isStuck && !wasStuck {
		l.Logger.Error("every slot is held by a handler that ignores its context, so this process takes no messages: restart it", "slots", l.Concurrency)
	} else if wasStuck && !isStuck {
		l.Logger.Info("a stuck handler has returned, so this process takes messages again")
	}
	return isStuck
}
