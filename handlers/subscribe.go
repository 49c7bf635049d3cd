package handlers

import (
	"maps"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/send/filter"
	"github.com/sagabus/sagabus/internal/send/topics"
)

// Subscribe has the service get a topic's events from when Start returns, also
// while it is offline. It gets the types that it has handlers or steps for: all
// of them or, with rules, those that match one. Start replaces the stored rules
// and adds to the stored types. It needs a store.
func (c *HandlersContainer) Subscribe(topic string, rules ...Rule) {
	stored := make([]topics.Rule, len(rules))
	for i, r := range rules {
		stored[i] = r.rule
	}
	seam.Open(c).Register(service.Declare, func(w *service.Wiring) { w.Subscribe(topic, stored) })
}

// Unsubscribe has Start remove the service's subscription to a topic or, given
// wire names, only those types. Leaving out a Subscribe or a handler removes
// nothing, since the build that does so may be the older one of a rolling deploy.
func (c *HandlersContainer) Unsubscribe(topic string, messageTypes ...string) {
	seam.Open(c).Register(service.Declare, func(w *service.Wiring) { w.Unsubscribe(topic, messageTypes) })
}

// Rule chooses the events of a subscription. Matching rules without an action
// give one copy together, and each with an action gives another.
type Rule struct{ rule topics.Rule }

// Where is a rule with a filter in Azure Service Bus's SQL, over the headers and
// the sys. properties. "TRUE" and "FALSE" are filters too. Start reports a
// mistake with its position, and text over 8,192 bytes or 32 levels deep.
func Where(sqlFilter string) Rule { return Rule{topics.Rule{Filter: sqlFilter}} }

// Then returns the rule with SET and REMOVE actions, which change the headers
// of this subscriber's copy. That copy has an id of its own.
func (r Rule) Then(sqlAction string) Rule {
	r.rule.Action = sqlAction
	return r
}

// Correlation is a filter of exact values. Empty fields match anything.
type Correlation struct {
	ID, Type, Source, ReplyTo, CorrelationID, Session string
	Headers                                           map[string]string
}

// Matching is a rule for events that have every value of a correlation filter.
func Matching(c Correlation) Rule {
	terms := []string{"TRUE"}
	for _, property := range [][2]string{
		{filter.MessageID, c.ID}, {filter.Label, c.Type}, {filter.Source, c.Source},
		{filter.ReplyTo, c.ReplyTo}, {filter.CorrelationID, c.CorrelationID}, {filter.SessionID, c.Session},
	} {
		if property[1] != "" {
			terms = append(terms, filter.SystemEquals(property[0], property[1]))
		}
	}
	for _, name := range slices.Sorted(maps.Keys(c.Headers)) {
		terms = append(terms, filter.Equals(name, c.Headers[name]))
	}
	return Where(strings.Join(terms[min(1, len(terms)-1):], " AND "))
}
