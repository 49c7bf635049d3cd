package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

func (m *message) unreadable() *envelope.Envelope {
	e := &envelope.Envelope{Data: m.Body, Binary: true}
	e.ID, e.Source, e.Type, e.Time = m.Backend.NewID(), m.Service, envelope.TypeUnreadable, time.Now().UTC()
	return e
}

// unwrap retries bytes that were unreadable and are back from the poison queue.
// A newer build may know their format.
func (m *message) unwrap(ctx context.Context) verdict {
	_, body, err := bodies.Open(ctx, m.Backend, m.env)
	if err == nil && m.Backend.Keys.IsSealing() {
		err = m.resendSealed(ctx, body)
	} else if err == nil {
		err = m.Backend.EnqueueOne(ctx, transport.Message{Queue: m.Backend.Queue(m.Queue), Body: body})
	}
	if err != nil && !errors.Is(err, bodies.ErrConsumed) {
		return m.verdictFor(err)
	}
	return verdict{outcome: Ignored}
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
	return packed.Settle(ctx, m.Backend.EnqueueOne(ctx, transport.Message{Queue: m.Backend.Queue(m.Queue), Body: packed.Wire}))
}
