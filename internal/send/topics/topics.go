// Package topics keeps subscriptions in the store, and decides which copies of
// an event they get.
package topics

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/filter"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

const owner = "~topics"

// AnyType in a subscription's types stands for all of them.
const AnyType = "*"

// Subscription is one service's interest in one topic.
type Subscription struct {
	Topic   string   `json:"topic"`
	Service string   `json:"service"`
	Types   []string `json:"types"`
	// No rules means every event.
	Rules []Rule `json:"rules,omitempty"`
}

// Rule is a filter and an optional action, as SQL text.
type Rule struct {
	Filter string `json:"filter"`
	Action string `json:"action,omitempty"`
}

// Check reports a mistake in the rule's text.
func (r Rule) Check() error { return compiledRules.get(r).err }

// Wants reports whether any build of the service has asked for the type.
func (s Subscription) Wants(messageType string) bool {
	return slices.Contains(s.Types, messageType) || slices.Contains(s.Types, AnyType)
}

// Copies returns what the subscription gets of an event: one copy for all the
// matching rules without an action, and one for each with an action.
func (s Subscription) Copies(e *envelope.Envelope) ([]*envelope.Envelope, error) {
	if !s.Wants(e.Type) {
		return nil, nil
	}
	if len(s.Rules) == 0 {
		return []*envelope.Envelope{e}, nil
	}
	var copies []*envelope.Envelope
	properties := propertiesOf(e)
	for i, rule := range s.Rules {
		switch compiled := compiledRules.get(rule); {
		case compiled.err != nil:
			return nil, fmt.Errorf("this build cannot read a rule of %s on the topic %s; upgrade Sagabus here: %w", s.Service, s.Topic, compiled.err)
		case !compiled.filter.Matches(properties):
		case compiled.action != nil:
			changed := *e
			// Its own id, or a saga would drop it as a duplicate.
			changed.ID, changed.Headers = envelope.Derive(e.ID, strconv.Itoa(i)), compiled.action.Apply(properties)
			copies = append(copies, &changed)
		case !slices.Contains(copies, e):
			copies = append(copies, e)
		}
	}
	return copies, nil
}

func propertiesOf(e *envelope.Envelope) filter.Message {
	system := map[string]string{
		filter.MessageID: e.ID, filter.CorrelationID: collect.Correlation(e), filter.Label: e.Type,
		filter.Source: e.Source, filter.To: e.Topic, filter.ContentType: "application/json",
		filter.ReplyTo: e.ReplyTo, filter.SessionID: e.Session,
	}
	maps.DeleteFunc(system, func(_, value string) bool { return value == "" })
	return filter.Message{System: system, Headers: e.Headers}
}

// Of returns the subscriptions of a topic. It reads them every time, so an event
// published after a subscriber's start reaches that subscriber.
func Of(ctx context.Context, b *storage.Backend, topic string) ([]Subscription, error) {
	return ledger.DecodeAll[Subscription](ctx, []ledger.Shard{ledger.For(b, owner, topic)}, ledger.Subscription, topic)
}

// All returns every subscription.
func All(ctx context.Context, b *storage.Backend) ([]Subscription, error) {
	return ledger.DecodeAll[Subscription](ctx, ledger.All(b, owner), ledger.Subscription)
}

// Subscribe sets a subscription's rules and adds to its types. It removes no
// type, since the caller may be an older build in a rolling deploy.
func Subscribe(ctx context.Context, b *storage.Backend, wanted Subscription) error {
	return change(ctx, b, wanted.Topic, wanted.Service, func(s *Subscription) bool {
		s.Rules = wanted.Rules
		s.Types = slices.Compact(slices.Sorted(slices.Values(append(s.Types, wanted.Types...))))
		return true
	})
}

// Unsubscribe removes types from a subscription or, given none, all of it.
func Unsubscribe(ctx context.Context, b *storage.Backend, topic, service string, types ...string) error {
	return change(ctx, b, topic, service, func(s *Subscription) bool {
		s.Types = slices.DeleteFunc(s.Types, func(t string) bool { return slices.Contains(types, t) })
		return len(types) > 0 && len(s.Types) > 0
	})
}

func change(ctx context.Context, b *storage.Backend, topic, service string, edit func(*Subscription) (keep bool)) error {
	shard := ledger.For(b, owner, topic)
	for {
		record, err := shard.Load(ctx, ledger.Key(ledger.Subscription, topic, service))
		s := Subscription{Topic: topic, Service: service}
		if err == nil && record.Exists() {
			err = record.Decode(&s)
		}
		if err != nil {
			return err
		}
		keep := edit(&s)
		payload, _ := json.Marshal(s) // strings cannot fail
		if !keep && !record.Exists() || keep && bytes.Equal(payload, record.Payload) {
			return nil
		}
		if len(payload) > persistence.MaxValueBytes/2 {
			return fmt.Errorf("the subscription to %s is over 128 KiB: use fewer or shorter rules", topic)
		}
		op := record.Delete()
		if record.Payload = payload; keep {
			op = record.Save()
		}
		if _, err := shard.Write(ctx, op); !storage.IsConflict(err) {
			return err
		}
	}
}
