package rabbitmq

import (
	"context"
	"slices"
	"time"
)

// A quick caller would mostly wait for the broker, unless many messages are on their way
// to it. For a slow one, those would be work that other processes cannot take. So the window
// is as deep as the caller has just shown that it needs, and no deeper.
const (
	// A deep window holds what the caller settles in readAheadTime, up to maxReadAhead.
	readAheadTime = 100 * time.Millisecond
	maxReadAhead  = 2048
	// The pace is measured over at least paceSample, and checked again every paceCheck.
	paceSample = 10 * time.Millisecond
	paceCheck  = 500 * time.Millisecond
	// shallowStay follows a return of messages, so that none is sent to the back again and again.
	shallowStay = 10 * time.Second
)

// pace is guarded by its session's mutex.
type pace struct {
	// settled counts the session's deliveries. The others are its values at the start of
	// the sample, and at the last check.
	settled, sampled, checked int
	sampleStart               time.Time
	// depth is how far the window reaches past the prefetch. check is nil when nothing is left of that.
	depth int
	check *time.Timer
}

// deepening returns how much deeper the window should be, if that is above zero. The caller holds the mutex.
func (s *session) deepening() int {
	p, o := &s.pace, s.receiver.options
	sample := time.Since(p.sampleStart)
	if !o.MayReadAhead || sample < paceSample {
		return 0
	}
	needed := int(time.Duration(p.settled-p.sampled) * readAheadTime / sample)
	p.sampled, p.sampleStart = p.settled, time.Now()
	if window := o.Prefetch + p.depth; needed >= 2*window {
		return min(needed, maxReadAhead) - window
	}
	return 0
}

func (s *session) deepen(by int) error {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	if err := s.addConsumer(by); err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pace.check == nil {
		s.pace.checked, s.pace.check = s.pace.settled, time.AfterFunc(paceCheck, s.checkPace)
	}
	s.pace.depth += by
	s.settler.fit(s.receiver.options.Prefetch + s.pace.depth)
	return nil
}

// checkPace has a timer of its own, because a caller that has become slow does not call
// Receive. The checks go on until the window is shallow, and nothing is left of its depth.
func (s *session) checkPace() {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	p, prefetch := &s.pace, s.receiver.options.Prefetch
	s.mu.Lock()
	settled, isStopped := p.settled-p.checked, p.check == nil
	isSlow := settled < p.depth
	if p.checked = p.settled; isSlow {
		p.depth = 0
	}
	s.mu.Unlock()
	if isSlow {
		s.settler.fit(prefetch)
		_ = s.keepConsumers(1) // fails on a closed channel, whose messages come again
	}
	if isStopped || s.IsClosed() {
		return
	}
	s.returnSurplus(2 * settled)
	s.mu.Lock()
	defer s.mu.Unlock()
	if p.depth > 0 || slices.ContainsFunc(s.ahead, isSurplus) {
		p.check.Reset(paceCheck)
	} else {
		p.check = nil
	}
}

// isSurplus reports a message that the window has no room for any more.
func isSurplus(l *lease) bool { return l.consumer.cancelled }

// returnSurplus keeps the messages that the caller will take soon, which are so many.
func (s *session) returnSurplus(keep int) {
	s.mu.Lock()
	var kept, surplus []*lease
	for i, l := range s.ahead {
		if i >= keep && isSurplus(l) {
			surplus = append(surplus, l)
		} else {
			kept = append(kept, l)
		}
	}
	if s.ahead = kept; len(surplus) > 0 {
		s.pace.sampleStart, s.hasSettled = time.Now().Add(shallowStay), true
	}
	s.mu.Unlock()
	if len(surplus) == 0 {
		return
	}
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	for i, err := range s.replace(ctx, messagesOf(surplus)) {
		if err != nil {
			s.offer(surplus[i])
		}
	}
}

// stopPacing waits for a check that is running. The caller ends the session.
func (s *session) stopPacing() {
	s.resizing.Lock()
	defer s.resizing.Unlock()
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.pace.check != nil {
		s.pace.check.Stop()
		s.pace.depth, s.pace.check = 0, nil
	}
}
