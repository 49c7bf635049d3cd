package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/storage"
)

const (
	// suspectPatience is how long a container stands still for another's suspect.
	suspectPatience = time.Second
	suspectPoll     = 2 * time.Millisecond
)

var errCrowded = errors.New("another suspect is running")

// isolate waits until nothing else of the container, and no other suspect of the
// process, is running. After nil, the caller must clear Backend.SuspectSince.
//
// Suspects line up here, and not in the queue. Where a requeue is a copy and an
// acknowledgement, a bad network would double them faster than they can run.
func (m *message) isolate(ctx context.Context) error {
	if m.turn == nil || !m.Backend.HasStore() {
		return m.isolateUnlessCrowded(ctx)
	}
	if since := m.Backend.SuspectSince.Load(); since != nil && time.Since(*since) > suspectPatience {
		return errCrowded
	}
	if err := m.turn.RunAlone(ctx); err != nil {
		return err
	}
	for giveUp := time.Now().Add(suspectPatience); !m.claimProcess(); {
		if time.Now().After(giveUp) || !storage.Sleep(ctx, suspectPoll) {
			return errCrowded
		}
	}
	return nil
}

// isolateUnlessCrowded is for a message that must not wait beside another suspect,
// since a host, or the lack of a store, would count that one's crash against it.
func (m *message) isolateUnlessCrowded(ctx context.Context) error {
	if !m.claimProcess() {
		return errCrowded
	}
	err := m.turn.RunAlone(ctx)
	if err != nil {
		m.Backend.SuspectSince.Store(nil)
	}
	return err
}

func (m *message) claimProcess() bool {
	return m.Backend.SuspectSince.CompareAndSwap(nil, new(time.Now()))
}
