package worker

import (
	"reflect"
	"slices"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/transport"
)

// These say what would become of a message, with no I/O and without running a route.

// Parse reads a delivery in any format that the service takes.
func (w *Worker) Parse(d transport.Delivery) (*envelope.Envelope, error) {
	return (&message{Worker: w, Delivery: d}).parse()
}

// Takers returns the routes that would take a message. Its error says why it would go to
// the poison queue for lack of one.
func (w *Worker) Takers(e *envelope.Envelope) ([]*Route, error) {
	m := &message{Worker: w, env: e}
	routes := m.routes()
	if len(routes) == 0 {
		return nil, m.unknownError()
	}
	routes = slices.DeleteFunc(slices.Clone(routes), func(r *Route) bool { return r.IsFor != nil && !r.IsFor(e) })
	if len(routes) == 0 && e.Topic == "" {
		return nil, m.declinedError()
	}
	return routes, nil
}

// Fits reports why a body cannot be read as a type.
func Fits(t reflect.Type, e *envelope.Envelope, body []byte) error {
	return Try(func() error { return collect.DecodeInto(e, body, reflect.New(t).Elem()) })
}
