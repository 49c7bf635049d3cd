package collect

import (
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// Saga is the instance that a step runs on.
type Saga struct {
	Address    envelope.Address
	Key        string
	Originator Asker
	// HasTimeoutStep is nil where any type may be a timeout.
	HasTimeoutStep func(messageType string) bool
	// HasJoinStep is nil where any name may be a join's.
	HasJoinStep func(join string) bool
	// Parent is nil unless a forked part started the run.
	Parent *Parent
	Effects
}

// Effects are what a step asks of its instance, beside changing the data.
type Effects struct {
	Completed, Aborted bool
	Reason             string
	// Timeouts holds the last word of the step on each timeout it touched.
	Timeouts        []Timeout
	Undo            []Send
	Aliases, Groups []string
	// Joins has the message for the step of each join that was opened or forked to.
	Joins []Send

	// timeoutAt finds a timeout in Timeouts.
	timeoutAt map[TimeoutKey]int
}

// timeout returns the step's entry for a timeout, which it adds as cancelled if it is new.
func (e *Effects) timeout(key TimeoutKey) *Timeout {
	i, isKnown := e.timeoutAt[key]
	if !isKnown {
		if e.timeoutAt == nil {
			e.timeoutAt = map[TimeoutKey]int{}
		}
		i = len(e.Timeouts)
		e.Timeouts, e.timeoutAt[key] = append(e.Timeouts, Timeout{Type: key.Type, Name: key.Name}), i
	}
	return &e.Timeouts[i]
}

// Timeout is a pending timeout or, with no ID, a cancelled one. Sagas store it.
type Timeout struct {
	Type string    `json:"type"`
	Name string    `json:"name,omitempty"`
	ID   string    `json:"id"`
	Due  time.Time `json:"due"`
}

// TimeoutKey tells the timeouts of one instance apart.
type TimeoutKey struct{ Type, Name string }

// Key returns what a later timeout must share to replace this one.
func (t Timeout) Key() TimeoutKey { return TimeoutKey{t.Type, t.Name} }

// SetTimeout collects a message from the instance to itself.
func (c *Collector) SetTimeout(msg any, at time.Time, name string) error {
	if name != "" {
		if err := names.Text("the timeout's name", name); err != nil {
			return err
		}
	}
	s, err := c.Build(ToService, c.Sender.ReplyTo, msg, Options{At: at})
	if err != nil {
		return err
	}
	e := s.Envelope
	if c.Saga.HasTimeoutStep != nil && !c.Saga.HasTimeoutStep(e.Type) {
		return &PermanentError{Err: fmt.Errorf("the saga has no step for the timeout %s: add saga.OnTimeout to its Define", e.Type)}
	}
	e.To, e.Only = c.Saga.Address, c.Handler
	e.ReplyTo, e.ReplySaga = "", envelope.Address{}
	timeout := Timeout{Type: e.Type, Name: name, ID: e.ID, Due: at.UTC()}
	return c.Change(func() error {
		entry := c.Saga.timeout(timeout.Key())
		if entry.ID != "" {
			return &PermanentError{Err: fmt.Errorf("the timeout %s is set twice in one step: tell them apart with saga.TimeoutName", e.Type)}
		}
		*entry = timeout
		c.sends = append(c.sends, s)
		return nil
	})
}

// CancelTimeout withdraws a timeout, if it is pending.
func (c *Collector) CancelTimeout(msg any, name string) {
	messageType, err := names.Message(reflect.TypeOf(msg))
	if err != nil {
		return // what cannot be a message was never set
	}
	cancelled := Timeout{Type: messageType, Name: name}
	_ = c.Change(func() error {
		*c.Saga.timeout(cancelled.Key()) = cancelled
		return nil
	})
}

// Compensate collects a message to be sent if the saga aborts.
func (c *Collector) Compensate(msg any, service string, o Options) error {
	// Each of these could keep the receipt away, and the run would never end.
	if o.TTL != nil || o.ReplyTo != nil || o.Format != "" {
		return &PermanentError{Err: errors.New("an undo message must be handled and confirmed to its saga: leave out bus.WithTTL, bus.WithReplyTo and any other format, such as bus.Plain")}
	}
	s, err := c.Build(ToService, service, msg, o)
	if err != nil {
		return err
	}
	if s.Foreign != nil {
		return &PermanentError{Err: fmt.Errorf("%s is an AFBus service and sends no receipt for an undo message: compensate through a Sagabus handler that sends it on", s.To)}
	}
	if s.Envelope.Receipt = envelope.ReceiptAlways; !o.At.IsZero() {
		s.Envelope.Time = time.Time{} // tells LeavingAt that the due time is fixed
	}
	return c.Change(func() error {
		c.Saga.Undo = append(c.Saga.Undo, s)
		return nil
	})
}

// LeavingAt returns a kept message, such as an undo, as it leaves now. A delay counts from now.
func (s Send) LeavingAt(now time.Time) Send {
	e := *s.Envelope
	if !e.DueAt.IsZero() && !e.Time.IsZero() {
		e.DueAt = now.Add(e.DueAt.Sub(e.Time))
	}
	e.Time, s.Envelope = now, &e
	return s
}
