package worker

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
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

// resendSealed retries bytes that were unreadable without putting them back in the clear.
// If they are still unreadable, that is the refusal that it returns.
func (m *message) resendSealed(ctx context.Context, original []byte) error {
	inner := &message{Worker: m.Worker, Delivery: transport.Delivery{Body: original}}
	e, err := inner.parse()
	if err != nil {
		m.env.Failure = nil
		return storage.Refuse(err)
	}
	if inner.needsID {
		e.ID = m.env.ID // the same in every delivery of the wrapping
	}
	packed, err := bodies.Repack(ctx, m.Backend, ledger.Holder{Service: m.Service}, e)
	if err != nil {
		return err
	}
	return packed.Settle(ctx, m.Backend.Enqueue(ctx, []transport.Message{{Queue: m.Backend.Queue(m.Queue), Body: packed.Wire}})[0])
}

// receiptName goes into a receipt's id, which must not give its error text away.
func (m *message) receiptName(body []byte, errorText string) string {
	if errorText == "" {
		return string(body)
	}
	return string(m.Backend.Keys.Digest(body))
}
