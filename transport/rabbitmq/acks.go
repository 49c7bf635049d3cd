package rabbitmq

import (
	"errors"
	"slices"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// An ack waits for others to go with it for this long, or until there are this many.
const (
	ackDelay = time.Millisecond
	maxOwed  = 128
)

// settler sends all acks and rejects of a channel. It merges acks into a
// cumulative one, which saves both ends much of their work. That removes every
// earlier delivery too, so it never reaches past one that is still open.
type settler struct {
	channel amqp.Acknowledger

	mu   sync.Mutex
	owed []uint64 // sorted
	// Owed acks are merged at mergeAt, and at sendAt they leave despite a gap.
	mergeAt, sendAt int
	timer           *time.Timer
	// delays counts the timer's rounds since nothing was owed.
	delays, maxDelays int
	// open holds the unsettled tags up to highest, sorted. The broker counts tags
	// from one, so this includes deliveries that nobody has looked at yet.
	open    []uint64
	highest uint64
}

func newSettler(channel amqp.Acknowledger, window int) *settler {
	s := &settler{channel: channel}
	s.fit(window)
	return s
}

// fit has the settler owe little enough that the broker can keep the window filled.
//
// In a deep window, most open deliveries ahead of an ack are handlers that have not had a
// core yet, and going around them costs a frame for each ack. So an ack waits there for
// 1 ms for each 128 messages of the window. A crash repeats more, so 16 ms is the most.
func (s *settler) fit(window int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mergeAt, s.sendAt, s.maxDelays = min(window/4, maxOwed), window/2, min(window/maxOwed, 16)
}

func (s *settler) ack(tag uint64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.forget(tag)
	at, _ := slices.BinarySearch(s.owed, tag)
	if s.owed = slices.Insert(s.owed, at, tag); len(s.owed) >= s.mergeAt {
		if err := s.sendMerged(); err != nil {
			return err
		}
	}
	if len(s.owed) >= s.sendAt {
		return s.sendAll()
	}
	s.sendSoon()
	return nil
}

func (s *settler) sendSoon() {
	if s.timer != nil {
		return
	}
	s.timer = time.AfterFunc(ackDelay, func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.timer = nil
		_ = s.sendDue() // fails only on a closed channel, whose messages come again
	})
}

func (s *settler) sendDue() error {
	err := s.sendMerged()
	if s.delays++; len(s.owed) == 0 || s.delays >= s.maxDelays {
		return errors.Join(err, s.sendAll())
	}
	s.sendSoon()
	return err
}

// stopMerging sends what is owed, and has later acks leave at once.
func (s *settler) stopMerging() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.mergeAt, s.sendAt = 0, 0
	return s.sendAll()
}

func (s *settler) sendMerged() error {
	merged := len(s.owed)
	if len(s.open) > 0 {
		merged, _ = slices.BinarySearch(s.owed, s.open[0])
	}
	if merged == 0 {
		return nil
	}
	last := s.owed[merged-1]
	s.owed = slices.Delete(s.owed, 0, merged)
	return s.channel.Ack(last, true)
}

func (s *settler) sendAll() error {
	err := s.sendMerged()
	for _, tag := range s.owed {
		err = errors.Join(err, s.channel.Ack(tag, false))
	}
	s.owed, s.delays = s.owed[:0], 0
	return err
}

// reject returns a delivery to its queue. From 4.3, a nack would not count as one.
func (s *settler) reject(tag uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.channel.Reject(tag, true) == nil { // a closed channel returns it too
		s.forget(tag)
	}
}

func (s *settler) forget(tag uint64) {
	for s.highest < tag {
		s.highest++
		s.open = append(s.open, s.highest)
	}
	if i, isOpen := slices.BinarySearch(s.open, tag); isOpen {
		s.open = slices.Delete(s.open, i, i+1)
	}
}
