package gateway

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/http"
	"regexp"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
)

// maxAttributes bounds an event's attributes but for its headers, which have a limit of
// their own. Unlike those and the body, they cannot move to a blob.
const maxAttributes = 16 << 10

// event is a CloudEvent from outside, in whichever mode it came.
type event struct {
	attributes map[string]jsontext.Value
	size       int
	data       []byte
	// isMember means that data is the JSON value of the member "data".
	isMember bool
}

// attributeName leaves out all that the envelope's reader could fold into a name of ours.
var attributeName = regexp.MustCompile(`^[a-zA-Z0-9]{1,64}$`)

// isReserved names the attributes that steer the bus: with them a caller could address a
// saga's run, skip a handler, or have a service read and then empty another's blob.
func isReserved(name string) bool {
	return strings.HasPrefix(name, "sb") || name == "sagabus" || name == "dataref"
}

func (e *event) setText(name, text string) error {
	value, err := jsontext.AppendQuote(nil, text)
	if err != nil {
		return fmt.Errorf("the attribute %.80q is not UTF-8 text", name)
	}
	return e.set(name, value)
}

func (e *event) set(name string, value jsontext.Value) error {
	if !attributeName.MatchString(name) || strings.EqualFold(name, "data") {
		return fmt.Errorf("%.80q is not an attribute name: use up to 64 letters and digits", name)
	}
	if name = strings.ToLower(name); name != "headers" {
		e.size += len(name) + len(value)
	}
	switch kind := value.Kind(); {
	case isReserved(name):
		return fmt.Errorf("the attribute %q belongs to Sagabus and cannot be set from outside: leave it out", name)
	case e.attributes[name] != nil:
		return fmt.Errorf("the attribute %q is there twice: send it once", name)
	case kind == '[' || kind == '{' && name != "headers":
		return fmt.Errorf(`the attribute %q must be a string, a number or a boolean: put structures in "data"`, name)
	case e.size > maxAttributes:
		return refuse(http.StatusRequestEntityTooLarge, `the attributes are over %d bytes together: move some to "data"`, maxAttributes)
	}
	if e.attributes == nil {
		e.attributes = map[string]jsontext.Value{}
	}
	e.attributes[name] = value
	return nil
}

// text returns an attribute that must be a string, or "" if it is not there.
func (e *event) text(name string) (text string, err error) {
	if value := e.attributes[name]; value != nil && envelope.Unmarshal(value, &text) != nil {
		return "", fmt.Errorf("the attribute %q must be a string: put it in quotes", name)
	}
	return text, nil
}

// check gives the mistakes that people make an error that names the attribute.
func (e *event) check() error {
	for _, name := range []string{"specversion", "id", "source", "type"} {
		if text, err := e.text(name); text == "" {
			return cmp.Or(err, fmt.Errorf(`the attribute %q is missing: every event needs "specversion" (1.0), "id", "source" and "type"`, name))
		}
	}
	for _, name := range []string{"time", "expirytime"} {
		if text, _ := e.text(name); e.attributes[name] != nil {
			if _, err := envelope.ParseTime(text); err != nil {
				return fmt.Errorf("the attribute %q is no RFC 3339 time: write it as 2030-01-31T09:00:00Z", name)
			}
		}
	}
	return nil
}

// envelope returns the event as a message, with its body.
func (e *event) envelope() (*envelope.Envelope, error) {
	if err := e.check(); err != nil {
		return nil, err
	}
	attributes, err := envelope.Marshal(e.attributes)
	if err != nil {
		return nil, err
	}
	m, err := envelope.Parse(attributes)
	if err != nil {
		return nil, err
	}
	// Parse takes other "headers" for another program's extension. Here that would hide a mistake.
	if _, isUnread := m.Extensions()["headers"]; isUnread {
		return nil, errors.New(`the attribute "headers" must hold a JSON object of strings, such as {"tenant":"north"}`)
	}
	if strings.HasPrefix(names.Fold(m.Type), "sagabus.") {
		return nil, fmt.Errorf("the type %.80q belongs to Sagabus and cannot be sent from outside", m.Type)
	}
	switch m.Data = e.data; {
	case e.isMember && !m.HasJSONContent() && e.data[0] == '"':
		var text string
		err = envelope.Unmarshal(e.data, &text)
		m.Data = []byte(text)
	case !e.isMember && m.ContentType != "" && m.HasJSONContent() && len(e.data) > 0:
		if m.Data = bytes.Trim(withoutBOM(e.data), " \t\r\n"); !codec.IsJSON(m.Data) {
			err = fmt.Errorf("the content type is %.80q, but the body is not valid JSON in UTF-8", m.ContentType)
		}
	}
	return m, errors.Join(err, names.Text("the source", m.Source), optionalText("the correlation id", m.CorrelationID), optionalText("the causation id", m.CausationID))
}

func optionalText(what, value string) error {
	if value == "" {
		return nil
	}
	return names.Text(what, value)
}

// build puts an event through the checks and hooks of any other send.
func (g *Gateway) build(ctx context.Context, to Target, e *event) (collect.Send, error) {
	m, err := e.envelope()
	if err != nil {
		return collect.Send{}, err
	}
	o := collect.Options{ID: &m.ID, Headers: m.Headers}
	if m.Session != "" {
		o.Session = &m.Session
	}
	if m.ReplyTo != "" {
		// A reply is a way to reach a service too.
		if o.ReplyTo = new(names.Fold(m.ReplyTo)); !g.targets[Target{collect.ToService, *o.ReplyTo}] {
			return collect.Send{}, refuse(http.StatusForbidden, `"replyto" names %.80q, which this gateway may not reach: add it to the gateway's services`, m.ReplyTo)
		}
	}
	s, err := g.Sender.Build(ctx, to.Kind, to.Name, collect.Raw{Type: m.Type, Body: m.Data}, o)
	if err != nil {
		return collect.Send{}, err
	}
	// The event's own envelope goes on, since it holds the attributes that we do not know.
	built := s.Envelope
	m.Headers, m.ReplyTo, m.Topic, m.Data, m.Binary = built.Headers, built.ReplyTo, built.Topic, built.Data, built.Binary
	if len(m.Data) == 0 {
		m.Data, m.Binary = nil, false
	}
	if m.Time.IsZero() {
		m.Time = built.Time
	}
	if m.TraceParent == "" {
		m.TraceParent, m.TraceState = built.TraceParent, built.TraceState
	}
	s.Envelope = m
	return s, nil
}
