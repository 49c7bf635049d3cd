package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/lineup"
	"github.com/sagabus/sagabus/internal/storage"
)

const (
	// suspectPatience is how long a suspect waits in its slot for another container's.
	suspectPatience = time.Second
	suspectPoll     = 5 * time.Millisecond
)

var errCrowded = errors.New("another suspect is running")

// isolate waits until nothing else of the container, and no other suspect of the
// process, is running. The caller calls release whatever the error.
//
// Suspects wait here rather than in the queue. Where a requeue is a copy and an
// acknowledgement, a bad network would double them faster than they can run.
func (m *message) isolate(ctx context.Context) (release func(), err error) {
	line, party, patience := m.Backend.Suspects, &m.suspects, suspectPatience
	if m.turn == nil || !m.Backend.HasStore() {
		// A host, or the lack of a store, would count another's crash against this one.
		party, patience = new(lineup.Party), 0
	}
	line.Join(party)
	release = func() {
		line.Leave(party)
		m.turn.Share()
	}
	// Only the first container may stop its intake: two could wait for each other.
	for giveUp := time.Now().Add(patience); !line.IsFirst(party); {
		if !time.Now().Before(giveUp) || m.turn.Stopping() || !storage.Sleep(ctx, suspectPoll) {
			return release, errCrowded
		}
	}
	return release, m.turn.RunAlone(ctx)
}
