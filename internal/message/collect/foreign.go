package collect

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// Format is a way to write a message other than our envelope. The values are stored.
type Format string

// The foreign formats.
const (
	// Plain is the bare body, and Verbatim the same without a transport's base64.
	Plain    Format = "plain"
	Verbatim Format = "verbatim"
	AFBus    Format = "afbus"
)

// TypePlain is the wire name of a plain message whose Go type has none.
const TypePlain = "sagabus.Plain"

// A plain message has no envelope in which to name a blob or a due time, so it must
// fit the limits of Storage Queues. They apply on every back end, so that a program
// works the same on each.
const (
	maxPlainBytes = 48 << 10
	maxPlainDelay = 7 * 24 * time.Hour
)

// Foreign says how a [Send] is written for a reader that is not Sagabus.
type Foreign struct {
	Format Format `json:"format"`
	// DotNetType is the assembly-qualified type of an AFBus message.
	DotNetType string `json:"dotNetType,omitempty"`
}

// Shape is how a Go type stands for the bytes of a plain message.
type Shape int

// The shapes of plain messages.
const (
	JSON Shape = iota
	Text
	Bytes
)

// ShapeOf returns the shape of a type, or of the one it points to.
func ShapeOf(t reflect.Type) Shape {
	switch t = names.Base(t); {
	case reflect.PointerTo(t).Implements(reflect.TypeFor[json.Unmarshaler]()):
		return JSON
	case t.Kind() == reflect.String:
		return Text
	case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8:
		return Bytes
	}
	return JSON
}

// service resolves and checks the name of a destination.
func (c *Collector) service(name string) (_ string, err error) {
	if c.Sender.Expand != nil && strings.Contains(name, "%") {
		if name, err = c.Sender.Expand(name); err != nil {
			return "", err
		}
	}
	return names.Service(c.Sender.Prefix, name)
}

func (s *Sender) isAFBus(service string) bool { return slices.Contains(s.AFBus, service) }

// DeclareAFBus has messages for these services written in AFBus's format.
func (s *Sender) DeclareAFBus(services []string) error {
	var errs []error
	for _, name := range services {
		service, err := (&Collector{Sender: s}).service(name)
		s.AFBus, errs = append(s.AFBus, service), append(errs, err)
	}
	return errors.Join(errs...)
}

// encodeForeign is encode for a reader that is not Sagabus.
func (c *Collector) encodeForeign(kind Kind, msg any, o Options) (e *envelope.Envelope, f *Foreign, err error) {
	f = &Foreign{Format: o.Format}
	switch isPlain := o.Format != AFBus; {
	case kind == ToTopic:
		err = errors.New("a plain message cannot be published: send it to each queue")
	case o.TTL != nil || o.Session != nil || len(o.Headers) > 0:
		err = fmt.Errorf("a message in the %s format has no place for WithTTL, InSession or WithHeader: drop the option", o.Format)
	case isPlain && (o.ID != nil || o.ReplyTo != nil):
		err = errors.New("a plain message has no place for WithID or WithReplyTo: drop the option, or put the value in the body")
	case isPlain && max(o.After, time.Until(o.At)) > maxPlainDelay:
		err = errors.New("a plain message can wait 7 days at most: send a delayed message to a handler that sends this one")
	case isPlain:
		e, err = c.encodePlain(msg, o.Format)
	default:
		if e, err = c.encode(msg); err == nil {
			f.DotNetType, err = names.AFBusType(reflect.TypeOf(msg))
		}
		if err == nil && f.DotNetType == "" {
			err = fmt.Errorf(`%T goes to an AFBus service: give it an AFBusType() string method that returns "Namespace.Class, Assembly"`, msg)
		}
	}
	return e, f, err
}

func (c *Collector) encodePlain(msg any, format Format) (*envelope.Envelope, error) {
	raw, isRaw := asRaw(msg)
	if !isRaw {
		var err error
		if raw, err = c.plainBody(msg); err != nil {
			return nil, err
		}
	}
	switch {
	case len(raw.Body) > maxPlainBytes:
		return nil, fmt.Errorf("%w: a plain message of %d bytes is over the limit of %d; send the name of a blob instead", ErrTooLarge, len(raw.Body), maxPlainBytes)
	case format == Verbatim && (!utf8.Valid(raw.Body) || bytes.ContainsFunc(raw.Body, isRefusedByXML)):
		return nil, errors.New("a verbatim message must be UTF-8 text without control characters: use bus.Plain, which writes base64")
	}
	if raw.Type == "" {
		raw.Type = TypePlain
	}
	return c.encode(raw)
}

func isRefusedByXML(r rune) bool {
	return r < ' ' && r != '\t' && r != '\n' && r != '\r' || r == 0xFFFE || r == 0xFFFF
}

func (c *Collector) plainBody(msg any) (raw Raw, err error) {
	v := reflect.ValueOf(msg)
	for v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if !v.IsValid() {
		return raw, errors.New("the message is nil: pass a value")
	}
	raw.Type, _ = names.Message(v.Type()) // a plain message needs no name
	switch ShapeOf(v.Type()) {
	case Text:
		raw.Body = []byte(v.String())
	case Bytes:
		raw.Body = v.Bytes()
	default:
		raw.Body, err = c.encodeBody(v.Type().String(), msg)
	}
	return raw, err
}
