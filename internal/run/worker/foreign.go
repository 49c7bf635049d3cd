package worker

import (
	"context"
	"strings"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/foreign"
)

// parse reads our envelope, or makes one of a message in a foreign format.
func (m *message) parse() (*envelope.Envelope, error) {
	e, err := envelope.Parse(m.Body)
	if err != nil {
		if other, otherErr := foreign.Recognise(m.Body); other != nil || otherErr != nil {
			e, err = other, otherErr
		}
	}
	// An event that no handler has the type for may be what the plain type describes.
	if m.Plain == nil || err == nil && (len(m.Routes[e.Type]) > 0 || strings.HasPrefix(e.Source, names.AFBusSource)) || foreign.IsOurs(m.Body) {
		return e, err
	}
	if e, err = m.Plain.Read(m.Delivery, m.Backend.Keys); err == nil && e.ID == "" {
		e.ID, m.needsID = m.Backend.NewID(), true
	}
	return e, err
}

// adopt takes over a large AFBus body, counting the most it can be as memory in use.
func (m *message) adopt(ctx context.Context) error {
	size := min(int64(m.Backend.MaxBody), m.BodyBudget)
	if !m.Budget.free.TryAcquire(size) {
		return errNoMemory
	}
	defer m.Budget.free.Release(size)
	return foreign.Adopt(ctx, m.Backend, m.env)
}
