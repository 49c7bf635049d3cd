package collect

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// ErrNoReplyAddress reports a reply to a message that names no queue for it.
var ErrNoReplyAddress = errors.New("the message has no reply address: send it from a handler, with bus.WithReplyTo, or with sendonly.Request")

var errNoBody = &PermanentError{Err: errors.New("the message's body could not be read, so it cannot be handed on: restore its blob, or give it a new body")}

const maxForwards = 16

// Asker is where the answers to a message go. Sagas store it.
type Asker struct {
	Service   string           `json:"service,omitempty"`
	Saga      envelope.Address `json:"saga,omitzero"`
	MessageID string           `json:"messageId,omitempty"`
	Format    Format           `json:"format,omitempty"`
}

// AskerOf returns who waits for the answers to a message.
func AskerOf(e *envelope.Envelope) Asker {
	asker := Asker{Service: e.ReplyTo, Saga: e.ReplySaga, MessageID: e.ID}
	if strings.HasPrefix(e.Source, names.AFBusSource) {
		asker.Format = AFBus
	}
	return asker
}

// Send collects a message for a service or a topic.
func (c *Collector) Send(kind Kind, to string, msg any, o Options) error {
	s, err := c.Build(kind, to, msg, o)
	if err != nil {
		return err
	}
	return c.Add(s)
}

// Reply collects an answer.
func (c *Collector) Reply(to Asker, msg any, o Options) error {
	if to.Service == "" {
		return &PermanentError{Err: ErrNoReplyAddress}
	}
	o.Format = cmp.Or(o.Format, to.Format)
	s, err := c.Build(ToService, to.Service, msg, o)
	if err != nil {
		return err
	}
	s.Envelope.To, s.Envelope.InReplyTo = to.Saga, to.MessageID
	s.Envelope.SetOrigin(s.Envelope.CausingSaga()) // drops it if the reply is for that saga
	if s.Foreign == nil {
		s.Envelope.Part = c.replyPart(to)
	}
	return c.Add(s)
}

// Schedule collects a message that its token can cancel.
func (c *Collector) Schedule(service string, msg any, at time.Time, o Options) (Token, error) {
	o.At, o.After = at, 0
	s, err := c.Build(ToService, service, msg, o)
	if err != nil {
		return Token{}, err
	}
	if s.Foreign != nil {
		return Token{}, fmt.Errorf("a message in the %s format cannot be cancelled: use Send with bus.At", s.Foreign.Format)
	}
	s.Envelope.Cancellable = true
	if o.ID != nil {
		// The user's id may be that of a cancelled message. This is the same in every
		// run of the handler, and new for any other call.
		s.Envelope.Schedule = c.nextID("schedule:"+s.To, *o.ID)
	}
	return ScheduleToken(s), c.Add(s)
}

// Redeem collects a Cancel or a Resume.
func (c *Collector) Redeem(kind Kind, text string) error {
	var token Token
	if err := token.UnmarshalText([]byte(text)); err != nil {
		return err
	}
	if token.Due.IsZero() != (kind == Resume) {
		return fmt.Errorf("cannot %s with the token %s: Cancel takes a token from Schedule, and Resume one from Defer", kind, token)
	}
	return c.Add(Send{Kind: kind, Token: token})
}

// Defer collects the setting aside of the incoming message.
func (c *Collector) Defer() (Token, error) {
	e, err := c.copyIncoming()
	if err != nil {
		return Token{}, err
	}
	e.Deferrals++
	e.Only, e.Failure, e.Part = c.Handler, nil, c.copyPart()
	token := Token{Service: c.Sender.ReplyTo, ID: envelope.Derive(e.Identity(), e.Only, e.To.Instance)}
	return token, c.Add(Send{Kind: Defer, Envelope: e, Token: token})
}

// Forward collects a copy of the incoming message for another service.
func (c *Collector) Forward(service string) error {
	to, err := c.service(service)
	if err != nil {
		return err
	}
	if c.Sender.isAFBus(to) {
		return &PermanentError{Err: fmt.Errorf("%s is an AFBus service and cannot read a forwarded envelope: use Send", to)}
	}
	e, err := c.copyIncoming()
	if err != nil {
		return err
	}
	// Forwarding a message to the service where it failed is a retry, so it keeps its
	// addressee. One that a host or a broker poisoned has no failure to show where that was.
	isRetry := c.Sender.Source == to+names.PoisonSuffix || e.Failure != nil && e.Failure.Service == to
	if !isRetry {
		e.To, e.Only, e.Topic, e.Failure = envelope.Address{}, "", "", nil
		if err := NoteForward(e, c.Sender.Source, to); err != nil {
			return err
		}
	}
	s := Send{Kind: ToService, To: to, Envelope: e}
	if err := c.inspect(s, Raw{Type: e.Type, Body: e.Data}); err != nil {
		return err
	}
	e.Part = c.copyPart() // last, since the join would wait for a number that a refused copy took
	return c.Add(s)
}

// NoteForward records that a service forwards the message, and refuses one that would close a loop.
func NoteForward(e *envelope.Envelope, from, to string) error {
	via := append(strings.Fields(e.Via), from)
	if slices.Contains(via, to) || len(via) > maxForwards {
		return &PermanentError{Err: fmt.Errorf("forwarding along %s → %s is a loop or longer than %d hops: change where one of them forwards",
			strings.Join(via, " → "), to, maxForwards)}
	}
	e.Via = strings.Join(via, " ")
	return nil
}

// copyIncoming gives the copy a body of its own, because the original's blob is
// emptied when the original is acknowledged.
func (c *Collector) copyIncoming() (*envelope.Envelope, error) {
	e := *c.In.Envelope
	if e.InBlob() {
		if c.In.Body == nil {
			return nil, errNoBody
		}
		e.SetBody(c.In.Body)
	}
	e.Headers = maps.Clone(e.Headers)
	e.Progress, e.Cancellable = envelope.Progress{}, false
	return &e, nil
}
