package worker

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/transport"
)

// A bare message is a pull queue's body with no envelope around it. Nothing can be
// written into it, so the transport counts its attempts and the log gets the reason
// for its failure.

// readBare makes an envelope that exists for this delivery alone.
func (m *message) readBare() {
	route := m.Fallback[0]
	e := &envelope.Envelope{Data: m.Body, Binary: true}
	e.ID, e.Source, e.Type = m.ID, m.Queue, "bare"
	e.Progress.Handlers = map[string]envelope.Handler{route.Name: {Attempts: m.Count - 1}}
	// Failed attempts explain any count up to their limit. A higher one comes from
	// crashes or from prefetching, and only a note in the store can tell which.
	if m.Count > max(route.MaxAttempts, suspectAfter) && m.Backend.HasStore() {
		// Some brokers give no id, and delay a message by copying it. Only its body stays.
		e.ID, e.Progress.Suspect = envelope.Derive(m.ID, string(m.Body)), true
	}
	m.env, m.isUnreadable = e, true
}

// poisonBare sends a copy with the text that the queue held. Base64 that is too long
// to write as it is comes out the same by being encoded again.
func (m *message) poisonBare(ctx context.Context, why envelope.Failure) error {
	dead := transport.Message{Queue: m.Backend.Queue(m.PoisonQueue), Body: m.Body, Verbatim: m.Encoded == nil}
	if m.Encoded != nil && len(m.Encoded) <= m.Backend.Transport.Limits().MaxBytes {
		dead.Body, dead.Verbatim = m.Encoded, true
	}
	err := m.Backend.EnqueueOne(ctx, dead)
	if err == nil {
		m.notePoisoned(ctx, why)
	}
	return err
}
