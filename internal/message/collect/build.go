package collect

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// ErrTooLarge reports a body or headers over the back end's limits.
var ErrTooLarge = errors.New("the message is too large")

// Build is [Collector.Build] for one send outside a handler. Hooks get the context.
func (s *Sender) Build(ctx context.Context, kind Kind, to string, msg any, o Options) (Send, error) {
	return (&Collector{Sender: s, ctx: ctx}).Build(kind, to, msg, o)
}

// Build checks and encodes a message for a service or a topic.
func (c *Collector) Build(kind Kind, to string, msg any, o Options) (Send, error) {
	var err error
	if kind == ToTopic {
		to, err = names.Topic(to)
	} else {
		to, err = c.service(to)
	}
	if err != nil {
		return Send{}, err
	}
	if kind == ToService && o.Format == "" && c.Sender.isAFBus(to) {
		o.Format = AFBus
	}
	var e *envelope.Envelope
	var foreign *Foreign
	if o.Format == "" {
		e, err = c.encode(msg)
	} else if e, foreign, err = c.encodeForeign(kind, msg, o); err == nil {
		err = c.Sender.Unencrypted.AllowClear(c.Sender.Keys, string(o.Format), to)
	}
	if err != nil {
		return Send{}, err
	}
	e.ID = c.nextID(string(kind)+":"+to, e.Type)
	c.continueConversation(e)
	c.continueTrace(e)
	if err := c.apply(e, o); err != nil {
		return Send{}, fmt.Errorf("%s: %w", e.Type, err)
	}
	if kind == ToTopic {
		e.Topic = to
	}
	s := Send{Kind: kind, To: to, Envelope: e, Foreign: foreign}
	return s, c.inspect(s, msg)
}

func (c *Collector) encode(msg any) (*envelope.Envelope, error) {
	e := &envelope.Envelope{}
	e.Source, e.ReplyTo, e.Time = c.Sender.Source, c.Sender.ReplyTo, time.Now().UTC()
	raw, isRaw := asRaw(msg)
	if isRaw {
		return e, c.setRaw(e, raw)
	}
	var err error
	if e.Type, err = names.MessageOf(msg); err != nil {
		return nil, err
	}
	if v := reflect.ValueOf(msg); v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, fmt.Errorf("the message is a nil %T: pass a value", msg)
	}
	e.Data, err = c.encodeBody(e.Type, msg)
	return e, err
}

func (c *Collector) setRaw(e *envelope.Envelope, raw Raw) error {
	if err := names.Text("the message type", raw.Type); err != nil {
		return err
	}
	if len(raw.Body) > c.Sender.MaxBody {
		return c.tooLarge(raw.Type, len(raw.Body))
	}
	e.Type, e.Data, e.Binary = raw.Type, append([]byte{}, raw.Body...), !codec.IsJSON(raw.Body)
	if e.Binary && codec.IsTooDeep(raw.Body) && json.Valid(raw.Body) {
		return &PermanentError{Err: fmt.Errorf("the body of %s cannot be sent: %w", raw.Type, codec.ErrTooDeep)}
	}
	return nil
}

func (c *Collector) encodeBody(messageType string, msg any) ([]byte, error) {
	body, err := codec.EncodeWithin(msg, c.Sender.MaxBody)
	if large, isLarge := errors.AsType[*codec.TooLargeError](err); isLarge {
		return nil, c.tooLarge(messageType, large.Size)
	} else if err != nil {
		return nil, &PermanentError{Err: err}
	}
	return body, nil
}

func (c *Collector) tooLarge(messageType string, size int) error {
	return fmt.Errorf("%w: the body of %s is at least %d bytes and the limit is %d; send less, or raise backend.WithMaxBodySize",
		ErrTooLarge, messageType, size, c.Sender.MaxBody)
}

func asRaw(msg any) (raw Raw, isRaw bool) {
	if pointer, isPointer := msg.(*Raw); isPointer && pointer != nil {
		return *pointer, true
	}
	raw, isRaw = msg.(Raw)
	return raw, isRaw
}

func (c *Collector) continueConversation(e *envelope.Envelope) {
	if c.Saga != nil {
		e.ReplySaga = c.Saga.Address
	}
	if c.In == nil {
		return
	}
	in := c.In.Envelope
	e.CorrelationID, e.CausationID = Correlation(in), in.ID
	if c.Saga == nil {
		e.SetOrigin(in.CausingSaga())
	}
	for _, followed := range c.Sender.Propagate {
		for name, value := range in.Headers {
			if strings.EqualFold(name, followed) {
				e.Headers = WithHeader(e.Headers, followed, value)
			}
		}
	}
}

// WithHeader sets a header, in place of any whose name differs only in case.
func WithHeader(headers map[string]string, name, value string) map[string]string {
	if headers == nil {
		headers = map[string]string{}
	}
	maps.DeleteFunc(headers, func(other, _ string) bool { return strings.EqualFold(other, name) })
	headers[name] = value
	return headers
}

func (c *Collector) apply(e *envelope.Envelope, o Options) error {
	var idErr, replyErr, sessionErr, timeErr error
	for name, value := range o.Headers {
		e.Headers = WithHeader(e.Headers, name, value)
	}
	if o.ID != nil {
		e.ID, idErr = *o.ID, names.Text("the message id", *o.ID)
	}
	if o.NewConversation {
		beginConversation(e)
	}
	if o.ReplyTo != nil {
		e.ReplyTo, replyErr = c.service(*o.ReplyTo)
		if e.ReplyTo != c.Sender.ReplyTo {
			asker := e.ReplySaga
			if e.ReplySaga = (envelope.Address{}); c.Saga != nil {
				e.SetOrigin(c.Sender.ReplyTo, asker)
			}
		}
	}
	due := e.Time
	if o.At.After(due) {
		due, e.DueAt = o.At, o.At.UTC()
	} else if o.After > 0 {
		due = due.Add(o.After)
		e.DueAt = due
	}
	if due.Year() > 9000 {
		timeErr = fmt.Errorf("the due time %s is too far off: use one before the year 9000", due)
	}
	if o.TTL != nil {
		e.ExpiresAt = due.Add(*o.TTL).UTC()
		if *o.TTL <= 0 {
			timeErr = fmt.Errorf("the time to live is %s: use a positive one, or none", *o.TTL)
		}
	}
	if o.Session != nil {
		e.Session, sessionErr = *o.Session, names.Text("the session key", *o.Session)
		if !e.DueAt.IsZero() {
			sessionErr = errors.New("a delayed message would hold up its whole session: drop the delay or InSession")
		}
	}
	return errors.Join(idErr, replyErr, sessionErr, timeErr)
}

// inspect shows a message to the hooks and checks the headers they leave.
func (c *Collector) inspect(s Send, msg any) error {
	e := s.Envelope
	if len(c.Sender.Hooks) > 0 {
		out := Outgoing{ID: e.ID, Type: e.Type, Service: s.To, Message: msg, Headers: map[string]string{}}
		if s.Kind == ToTopic {
			out.Service, out.Topic = "", s.To
		}
		maps.Copy(out.Headers, e.Headers)
		for _, hook := range c.Sender.Hooks {
			if err := hook(c.context(), &out); err != nil {
				return err
			}
		}
		e.Headers = out.Headers
	}
	size := 0
	for name, value := range e.Headers {
		if name == "" || !utf8.ValidString(name) || !utf8.ValidString(value) {
			return fmt.Errorf("the header %.80q needs a name, and both name and value must be UTF-8: put other bytes in base64", name)
		}
		size += len(name) + len(value)
	}
	if size > c.Sender.MaxHeaders {
		return fmt.Errorf("%w: the headers of %s are %d bytes and the limit is %d; move data to the body, or raise backend.WithMaxHeaderSize",
			ErrTooLarge, e.Type, size, c.Sender.MaxHeaders)
	}
	return nil
}
