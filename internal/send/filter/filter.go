// Package filter evaluates the SQL filters and actions of Azure Service Bus.
// It does no I/O, and the same message always gives the same result.
//
// Logic is three-valued: a missing property, a division by zero and text that
// is not the number or truth value it stands beside are all unknown, and a
// filter matches only when it is true. Keywords and names ignore case; values
// do not.
//
// Properties are text. They count as exact decimal numbers beside a number and
// under - * / %. Two properties that both read as numbers are also added and
// ordered as numbers, while = and <> between them compare the text.
package filter

import (
	"maps"
	"strings"
)

// The keys of [Message].System, which are the names that may follow "sys.".
const (
	MessageID     = "messageid"
	CorrelationID = "correlationid"
	Label         = "label" // the message type
	Subject       = Label   // sys.subject is another name for sys.label
	ReplyTo       = "replyto"
	SessionID     = "sessionid"
	To            = "to"
	Source        = "source"
	ContentType   = "contenttype"
)

var systemNames = []string{MessageID, CorrelationID, Label, ReplyTo, SessionID, To, Source, ContentType}

// Parse and ParseAction refuse text past these limits.
const (
	// MaxLength bounds the bytes of a filter or an action.
	MaxLength = 8192
	// MaxDepth bounds the nesting of parentheses, NOT and signs.
	MaxDepth = 32
)

// Message is what a rule sees. An absent key is NULL.
type Message struct {
	// System is keyed by this package's constants.
	System map[string]string
	// Headers are the user properties.
	Headers map[string]string
}

// header prefers the exact spelling, then the first in byte order, so that the
// result never depends on map order.
func (m Message) header(name string) value {
	if text, ok := m.Headers[name]; ok {
		return propertyValue(text)
	}
	var found value
	var foundName string
	for key, text := range m.Headers {
		if strings.EqualFold(key, name) && (found.kind == unknown || key < foundName) {
			found, foundName = propertyValue(text), key
		}
	}
	return found
}

// Filter is a parsed condition, safe for concurrent use.
type Filter struct{ condition evaluator }

// Parse reads a filter. An error gives the position, in characters from 1.
func Parse(sql string) (*Filter, error) {
	condition, err := parse(sql, (*parser).filter)
	if err != nil {
		return nil, err
	}
	return &Filter{condition}, nil
}

// Matches reports whether the condition is true, rather than false or unknown.
func (f *Filter) Matches(m Message) bool { return f.condition(m).is(true) }

// Action is a parsed list of SET and REMOVE statements, safe for concurrent use.
type Action struct{ assignments []assignment }

// assignment sets a header, or removes it if the value is unknown.
type assignment struct {
	name  string
	value evaluator
}

// ParseAction reads an action, which may change headers only. An error gives
// the position, in characters from 1.
func ParseAction(sql string) (*Action, error) {
	assignments, err := parse(sql, (*parser).action)
	if err != nil {
		return nil, err
	}
	return &Action{assignments}, nil
}

// Apply returns a changed copy of the headers. Each statement sees the ones
// before it. Setting a header keeps the spelling of its name, and setting it to
// NULL or an unknown value removes it.
func (a *Action) Apply(m Message) map[string]string {
	headers := make(map[string]string, len(m.Headers)+len(a.assignments))
	maps.Copy(headers, m.Headers)
	m.Headers = headers
	for _, set := range a.assignments {
		v := set.value(m)
		if v.kind == unknown {
			maps.DeleteFunc(headers, func(key, _ string) bool { return strings.EqualFold(key, set.name) })
			continue
		}
		replaced := false
		for key := range headers {
			if strings.EqualFold(key, set.name) {
				headers[key], replaced = v.String(), true
			}
		}
		if !replaced {
			headers[set.name] = v.String()
		}
	}
	return headers
}

// Equals returns a filter that matches when a header has exactly this text.
func Equals(property, value string) string { return equals("user", property, value) }

// SystemEquals is [Equals] for a system property. Parse refuses the result if
// the name is not known.
func SystemEquals(name, value string) string { return equals("sys", name, value) }

func equals(scope, name, value string) string {
	return scope + ".[" + strings.ReplaceAll(name, "]", "]]") + "] = '" + strings.ReplaceAll(value, "'", "''") + "'"
}
