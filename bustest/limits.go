package bustest

import (
	"bytes"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/transport"
)

// Settle waits for the messages that a limit holds back, as it does for retries.

// isScheduled reports whether Settle leaves a new message's delay alone.
func isScheduled(m transport.Message) bool {
	return m.Delay > longestRetry || m.Delay > 0 && parse(m.Body).Progress.Called == envelope.Called{}
}

func isLimitNotice(body []byte) bool {
	return bytes.Contains(body, []byte(envelope.TypeLimitTurn)) && parse(body).Type == envelope.TypeLimitTurn
}

// hasMovingLine reports whether messages wait in the store for a notice that comes soon.
// The caller holds the mutex.
func (w *World) hasMovingLine() bool {
	return slices.ContainsFunc(w.messages, func(m *message) bool {
		if w.hosts[m.queue] == nil || time.Until(m.visibleAt) > longestRetry || !isLimitNotice(m.body) {
			return false
		}
		e := m.envelope()
		isNeeded, _ := limits.IsNeeded(w.ctx, seam.Open(w.backend), e.Source, e) // the scenario's calls meet no faults
		return isNeeded
	})
}
