package sagas

import (
	"context"
	"math"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// applyStop aborts or terminates a run that has not ended. It is one of the pure rules.
func applyStop(s State, body []byte, now time.Time) decision {
	var order envelope.Stop
	if err := envelope.Unmarshal(body, &order); err != nil {
		return decision{err: storage.Refuse(err)}
	}
	mark := &outbox.Record{}
	switch {
	case !s.obeys(order):
		return decision{}
	case order.Terminate:
		s.terminate(order.Reason, now, mark)
	case s.Status == Running:
		s.abort(order.Reason, now, mark)
	default:
		return decision{} // its undos are on their way already
	}
	s.UpdatedAt = now
	return decision{state: &s, mark: mark}
}

// terminate ends a run without the undos that have not been sent.
func (s *State) terminate(reason string, now time.Time, mark *outbox.Record) {
	if s.Status == Running {
		s.AbortedAt = now
		s.stop(mark)
	}
	s.Status, s.Reason, s.Undo, s.UndoError = Terminated, reason, nil, ""
	s.Forks.Stopping = Stopping{}
}

// Stop carries out an order for one run here and now, so the service may be down or
// paused. It does not wait for a step that is running. That step's commit fails on the
// row's version, and its message then finds the run stopped.
func (i Instance) Stop(ctx context.Context, run string, order envelope.Stop) error {
	// No step runs, so the data may have any version.
	s := &Saga{Name: i.Saga, Schema: Schema{Version: math.MaxInt}, ignoresLock: true}
	route := &worker.Route{Name: s.RouteName(), Run: s.Route(&Step{Kind: Stop})}
	e := &envelope.Envelope{}
	e.ID, e.Source, e.Type, e.Time = i.NewID(), "sagabus", envelope.TypeStop, time.Now().UTC()
	e.To = envelope.Address{Saga: i.Saga, Instance: i.ID, Run: run}
	e.Data, _ = envelope.Encode(order) // a string and a flag cannot fail
	w := worker.Outside(i.Backend, i.Owner, receive.DefaultLease)
	w.Routes = map[string][]*worker.Route{e.Type: {route}}
	return w.Invoke(ctx, e)
}
