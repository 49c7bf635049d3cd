package recurring

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Only the service has the function that makes a schedule's message. So a tick that an
// operator fires begins as a request in the service's queue.

// TypeFire is the type of that request. Its body is the due time.
const TypeFire = "sagabus.FireSchedule"

// FireRoute returns the name of the route that takes the requests for a schedule.
func FireRoute(name string) string { return "schedule:" + name }

// Fire asks for the tick of a due time, and returns the id of the tick and of its conversation.
func Fire(ctx context.Context, b *storage.Backend, service, name string, due time.Time) (id string, err error) {
	body, err := due.UTC().MarshalJSON()
	if err != nil {
		return "", err
	}
	request, err := b.Sender("sagabus-admin").Build(ctx, collect.ToService, service, collect.Raw{Type: TypeFire, Body: body}, collect.Options{})
	if err != nil {
		return "", err
	}
	request.Envelope.Only = FireRoute(name)
	request.Envelope.CorrelationID = tickID(service, name, due)
	return request.Envelope.CorrelationID, dispatch.All(ctx, b, []collect.Send{request})
}

// HandleFire is the handler of a request. Its tick has the source and the id of the regular
// one, so sagas and transactional handlers take a due time once, however often it is fired.
func (s *Schedule) HandleFire(ctx context.Context, b *bus.Bus, request bus.Raw) error {
	var due time.Time
	if err := due.UnmarshalJSON(request.Body); err != nil {
		return bus.Permanent(fmt.Errorf("the request to fire %s holds no due time: %w", s.Name, err))
	}
	msg, err := s.Message(ctx, due.In(s.Spec.zone))
	if err != nil {
		return err
	}
	return b.Send(msg, s.Service, bus.WithID(tickID(s.Service, s.Name, due)))
}
