package bodies

import (
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Parse reads a queue's bytes, and unseals them if it can. If it cannot, the envelope
// has no body, its error texts say that they are encrypted, and Open tells why.
func Parse(b *storage.Backend, raw []byte) (*envelope.Envelope, error) {
	e, err := envelope.Parse(raw)
	if err == nil {
		_ = e.Unseal(b.Keys)
	}
	return e, err
}

// unsealed leaves the caller's envelope as it is, and returns that one after an error.
func unsealed(b *storage.Backend, e *envelope.Envelope) (*envelope.Envelope, error) {
	if !e.IsSealed() {
		return e, nil
	}
	opened := *e
	if err := opened.Unseal(b.Keys); err != nil {
		return e, err
	}
	return &opened, nil
}
