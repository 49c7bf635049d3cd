package collect

import (
	"errors"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// Parent ties a run to the part that started it. Sagas store it.
type Parent struct {
	Part envelope.Part `json:"part"`
	Dues envelope.Dues `json:"dues"`
}

// Fork collects a message as one part of a join. The saga gives it its place there.
func (c *Collector) Fork(join string, msg any, service string, o Options) error {
	o.NewConversation = true
	s, err := c.Build(ToService, service, msg, o)
	if err != nil {
		return err
	}
	if s.Foreign != nil {
		return &PermanentError{Err: fmt.Errorf("a message in the %s format cannot tell its join that it has ended: fork to a Sagabus handler that sends it on", s.Foreign.Format)}
	}
	if o.ID != nil && s.Envelope.Session != "" {
		return &PermanentError{Err: errors.New("a forked part cannot have both bus.WithID and a session, which would drop a repeated id without telling the join: leave one of them out")}
	}
	if err := c.OpenJoin(join); err != nil {
		return err
	}
	s.Join = join
	return c.Add(s)
}

// OpenJoin collects the message that will run a join's step. It is made now, so that
// it has the conversation and the headers of the step that opens the join.
func (c *Collector) OpenJoin(join string) error {
	if c.Saga.HasJoinStep != nil && !c.Saga.HasJoinStep(join) {
		return &PermanentError{Err: fmt.Errorf("the saga has no step for the join %.100q: add saga.OnJoin with exactly that name to its Define", join)}
	}
	isCollected := func() bool { return slices.ContainsFunc(c.Saga.Joins, func(s Send) bool { return s.Join == join }) }
	var isOpen bool
	if err := c.Change(func() error { isOpen = isCollected(); return nil }); err != nil || isOpen {
		return err
	}
	if err := CheckJoinName(join); err != nil {
		return &PermanentError{Err: err}
	}
	s, err := c.Build(ToService, c.Sender.ReplyTo, Raw{Type: envelope.TypeJoined + join, Body: []byte("{}")}, Options{})
	if err != nil {
		return err
	}
	e := s.Envelope
	s.Join, e.To, e.Only = join, c.Saga.Address, c.Handler
	e.ReplyTo, e.ReplySaga = "", envelope.Address{}
	return c.Change(func() error {
		if !isCollected() {
			c.Saga.Joins = append(c.Saga.Joins, s)
		}
		return nil
	})
}

// CheckJoinName keeps a name short, since every part carries it.
func CheckJoinName(join string) error {
	if len(join) > 100 {
		return errors.New("a join's name is over 100 bytes: use a shorter one")
	}
	return names.Text("a join's name", join)
}

// replyPart returns what makes a join wait for a reply, or nil if none should.
func (c *Collector) replyPart(to Asker) *envelope.Part {
	isParent := func(p *envelope.Part) bool { return to.Service == p.Service && to.Saga == p.Run }
	if c.In == nil {
		return nil
	}
	if in := c.In.Envelope; in.Part != nil && isParent(in.Part) && to.MessageID == in.ID {
		return c.nextPart(*in.Part, envelope.Dues{From: in.Part.Sender(c.Sender.Source, c.Handler)}, true)
	}
	if c.Saga != nil && c.Saga.Parent != nil && isParent(&c.Saga.Parent.Part) {
		return c.nextPart(c.Saga.Parent.Part, c.Saga.Parent.Dues, true)
	}
	return nil
}

// copyPart returns the part of a forwarded or deferred copy. A poison queue's reader
// reports to no join, so its copy stands for the original.
func (c *Collector) copyPart() *envelope.Part {
	in := c.In.Envelope.Part
	if in == nil || names.IsPoison(c.Sender.Source) {
		return in
	}
	return c.nextPart(*in, envelope.Dues{From: in.Sender(c.Sender.Source, c.Handler)}, in.IsReply)
}

func (c *Collector) nextPart(p envelope.Part, earlier envelope.Dues, isReply bool) *envelope.Part {
	p.From, p.Number, p.IsReply, p.Dues = earlier.From, earlier.Sent+c.nextOrdinal("part", earlier.From), isReply, nil
	return &p
}

// Notify collects one of the bus's own messages for a saga. No hook sees it, and its id
// is new each time.
func (c *Collector) Notify(service string, to envelope.Address, only, messageType string, body any) error {
	encoded, err := envelope.Encode(body)
	if err != nil {
		return err
	}
	sender := *c.Sender
	sender.Hooks, sender.AFBus = nil, nil
	own := &Collector{Sender: &sender, In: c.In}
	s, err := own.Build(ToService, service, Raw{Type: messageType, Body: encoded}, Options{ID: new(sender.NewID())})
	if err != nil {
		return err
	}
	s.Envelope.To, s.Envelope.Only, s.Envelope.ReplyTo = to, only, ""
	return c.Add(s)
}
