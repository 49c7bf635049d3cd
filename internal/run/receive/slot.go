package receive

import (
	"context"
	"errors"

	"golang.org/x/sync/semaphore"
)

// ErrStopping reports that no new work begins, because the loop is stopping or paused,
// or all its slots are stuck.
var ErrStopping = errors.New("the service is stopping")

// Slot is a message's share of a loop's concurrency. Only a running message may run
// users' code. A nil Slot, for a message that no loop holds, is always running.
type Slot struct {
	loop *Loop
	// place is the semaphore that counts this message now.
	place      *semaphore.Weighted
	isPassedOn bool
}

// Park lets another message run while this one waits. It reports false if too
// many are parked already.
func (s *Slot) Park() bool { return s == nil || s.moveTo(s.loop.parking) }

// AwaitLimit is Park for a message that waits for a limit. Those have places of their own.
func (s *Slot) AwaitLimit() bool { return s == nil || s.moveTo(s.loop.limited) }

// UntilStopping returns a context that also ends, with ErrStopping, when no new work
// is to begin.
func (s *Slot) UntilStopping(ctx context.Context) (context.Context, context.CancelFunc) {
	if s == nil {
		return ctx, func() {}
	}
	ctx, cancel := context.WithCancelCause(ctx)
	stop := context.AfterFunc(s.loop.usable(), func() { cancel(ErrStopping) })
	return ctx, func() {
		stop()
		cancel(nil)
	}
}

// StepAside lets another message run while this one, done with users' code, waits
// for storage, and reports whether it did. It does not where messages are to go one
// at a time.
func (s *Slot) StepAside() bool {
	return s != nil && s.IsRunning() && s.loop.Concurrency > 1 && s.moveTo(s.loop.settling)
}

// IsRunning reports whether the message may run users' code.
func (s *Slot) IsRunning() bool { return s == nil || s.place == s.loop.slots }

func (s *Slot) moveTo(place *semaphore.Weighted) bool {
	if s.place == place {
		return true
	}
	if !place.TryAcquire(1) {
		return false
	}
	s.leave()
	s.place = place
	return true
}

// Resume waits until the message is running.
func (s *Slot) Resume(ctx context.Context) error {
	if s.IsRunning() {
		return nil
	}
	if s.Stopping() {
		return ErrStopping
	}
	if !s.loop.slots.TryAcquire(1) {
		ctx, cancel := s.UntilStopping(ctx)
		defer cancel()
		if s.loop.slots.Acquire(ctx, 1) != nil {
			return context.Cause(ctx)
		}
	}
	s.leave()
	s.place = s.loop.slots
	return nil
}

// HandOver gives this message's slot to one that has none, and takes its place. The
// goroutine that is not the caller's must be blocked.
func (s *Slot) HandOver(to *Slot) {
	if s != nil && s.IsRunning() && !to.IsRunning() && to.loop == s.loop {
		s.place, to.place = to.place, s.place
	}
}

// Stopping reports whether the loop wants no new work begun.
func (s *Slot) Stopping() bool {
	return s != nil && (s.loop.receiving.Err() != nil || s.loop.isPaused.Load())
}

// PassOn says that the message goes back to the queue for another process. A loop that
// gets only such messages slows down, so that it does not take them all again.
func (s *Slot) PassOn() { s.isPassedOn = true }

func (s *Slot) leave() {
	if s.IsRunning() {
		s.loop.releaseSlot()
	} else if s.place != nil {
		s.place.Release(1)
	}
	s.place = nil
}
