package worker

import (
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// unseal opens the message, or decides about one that does not open. A poison container
// gets a changed message with no body, as it does one whose blob is lost.
func (m *message) unseal() (_ verdict, isDecided bool) {
	err := m.env.Unseal(m.Backend.Keys)
	if err == nil || m.readsPoison() && storage.IsRefusal(err) {
		return verdict{}, false
	}
	if storage.IsRefusal(err) {
		m.env.Failure = nil // a retried message's old reason is sealed, and no longer the reason
	}
	return m.verdictFor(err), true
}

// waitForKey has no limit, since only a deploy can bring the key. Its pauses stay short,
// because another process may have the key already.
func (m *message) waitForKey(missing *seal.MissingKeyError, cause error, waiting envelope.Waiting) *Wait {
	wait := &Wait{Reason: "key", Cause: cause, Shortest: 200 * time.Millisecond, Longest: 30 * time.Second}
	if waiting.Reason != wait.Reason || waiting.Total >= wait.Longest {
		m.log().Warn("a message waits for a process that has its key", "key", missing.ID, "error", cause)
	}
	return wait
}

// receiptName goes into a receipt's id, which must not give its error text away.
func (m *message) receiptName(body []byte, errorText string) string {
	if errorText == "" {
		return string(body)
	}
	return string(m.Backend.Keys.Digest(body))
}
