package bustest

import (
	"log/slog"
	"slices"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
)

// The names of the made-up services on either side of a unit test.
const (
	unitService = "under-test"
	unitCaller  = "caller"
)

// NewBus returns a Bus to pass to a handler. It checks and encodes messages as
// in production, and sends none. The options describe the incoming message, which
// comes from the service "caller". It panics for a bad option.
func NewBus(opts ...bus.Option) *bus.Bus {
	b := storage.New()
	b.Logger = slog.New(slog.DiscardHandler)
	caller := &collect.Collector{Sender: b.Sender(unitCaller)}
	caller.Sender.ReplyTo = unitCaller
	in, err := caller.Build(collect.ToService, unitService, collect.Raw{Type: "bustest.Incoming", Body: []byte("{}")}, collect.Apply(opts))
	if err != nil {
		panic("bustest: " + err.Error())
	}
	c := &collect.Collector{
		Sender: b.Sender(unitService), Handler: "handler",
		In: &collect.Incoming{Envelope: in.Envelope, Body: in.Envelope.Data, Attempt: 1, Deliveries: 1},
	}
	c.Sender.ReplyTo = unitService
	return seam.Wrap[bus.Bus](c)
}

// NewInstance returns an instance to pass to one saga step. The options are those
// of [NewBus], and the incoming message's sender is also the originator.
func NewInstance[D any](key string, data D, opts ...bus.Option) *saga.Instance[D] {
	b := NewBus(opts...)
	c := seam.Open(b)
	c.Saga = &collect.Saga{
		Key: key, Originator: collect.AskerOf(c.In.Envelope),
		Address: envelope.Address{Saga: unitService, Instance: envelope.Derive(key), Run: "1"},
	}
	return &saga.Instance[D]{Bus: b, Data: data}
}

// Outcome is what a step asked of its instance. It may gain fields.
type Outcome struct {
	// Status is Running, Completed or Aborted, and Reason that of the abort.
	Status          saga.Status
	Reason          string
	Aliases, Groups []string
	// Joins are those that the step opened or forked to.
	Joins []string
}

// OutcomeOf returns what a step asked of an instance from [NewInstance].
func OutcomeOf[D any](s *saga.Instance[D]) Outcome {
	asked := effects(s.Bus)
	o := Outcome{Status: saga.Running, Reason: asked.Reason, Aliases: asked.Aliases, Groups: asked.Groups}
	for _, step := range asked.Joins {
		o.Joins = append(o.Joins, step.Join)
	}
	if asked.Aborted {
		o.Status = saga.Aborted
	} else if asked.Completed {
		o.Status = saga.Completed
	}
	return o
}

// Timeouts returns the timeouts of type M that a step set and did not cancel.
func Timeouts[M, D any](s *saga.Instance[D]) []Message[M] {
	pending := effects(s.Bus).Timeouts
	return pick[M](sendsOf(s.Bus), func(send collect.Send) bool {
		return slices.ContainsFunc(pending, func(t collect.Timeout) bool { return t.ID == send.Envelope.ID })
	})
}

// CancelledTimeout reports whether a step cancelled a timeout of type M.
func CancelledTimeout[M, D any](s *saga.Instance[D]) bool {
	name := wireName[M]()
	return slices.ContainsFunc(effects(s.Bus).Timeouts, func(t collect.Timeout) bool { return t.Type == name && t.ID == "" })
}

// Undos returns the undo messages of type M that a step registered.
func Undos[M, D any](s *saga.Instance[D]) []Message[M] {
	return pick[M](effects(s.Bus).Undo, func(collect.Send) bool { return true })
}

func effects(b *bus.Bus) collect.Effects { return seam.Open(b).Saga.Effects }
