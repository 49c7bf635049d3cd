package inspect

import (
	"cmp"
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/ops/history"
)

// Found is all that has a text, for an operator who has only an order's id or a few words.
type Found struct {
	// Sagas have it as their key, as their conversation, or as a part of their key.
	Sagas []Saga `json:"sagas"`
	// Poison has it anywhere, the body included. Retrying has it as a key, an id or a
	// conversation.
	Poison   []Message `json:"poison"`
	Retrying []Failure `json:"retrying"`
	// HasRuns means that the history has a conversation with that id.
	HasRuns bool `json:"hasRuns"`
	// Unseen counts the poison messages that were not searched.
	Unseen int `json:"unseen"`
}

// IsEmpty reports whether nothing has the text.
func (f Found) IsEmpty() bool { return len(f.Sagas)+len(f.Poison)+len(f.Retrying) == 0 && !f.HasRuns }

// Find takes a text for a key, a conversation or a message's id. Only if it is none of
// them does it search keys and poison queues, reading up to readLimit messages of each.
func (in *Inspector) Find(ctx context.Context, text string, readLimit int, progress Progress) (f Found, err error) {
	if text == "" {
		return f, Invalid("say what to find: a saga's key, a conversation's or a message's id, or text from a failed message")
	}
	f = Found{Sagas: []Saga{}, Poison: []Message{}, Retrying: []Failure{}}
	if in.backend.HasStore() {
		if err := in.findExactly(ctx, text, &f); err != nil {
			return f, err
		}
	}
	if f.IsEmpty() {
		listing, err := in.Poison(ctx, Selector{Text: text, ReadLimit: readLimit, IsQuick: true}, progress)
		if f.Poison, f.Unseen = listing.Messages, listing.Unseen; err == nil && in.backend.HasStore() {
			err = in.addSagas(ctx, SagaQuery{Key: text}, &f)
		}
		if err != nil {
			return f, err
		}
	}
	for i := range f.Sagas {
		f.Sagas[i].Data = nil
	}
	return f, in.FollowSagas(ctx, f.Poison[:min(len(f.Poison), mostOfASaga)])
}

func (in *Inspector) findExactly(ctx context.Context, text string, f *Found) error {
	byKey, err := in.SagasByKey(ctx, "", "", text)
	runs, historyErr := history.Conversation(ctx, in.backend, text, 1)
	if err = cmp.Or(err, historyErr); err != nil {
		return err
	}
	// The index of sagas is read whole for a conversation, so only if it is not a key.
	if f.Sagas, f.HasRuns = append(f.Sagas, byKey...), len(runs) > 0; len(byKey) == 0 && !f.HasRuns {
		if err := in.addSagas(ctx, SagaQuery{CorrelationID: text}, f); err != nil {
			return err
		}
	}
	for _, s := range []Selector{{SagaKey: text}, {CorrelationID: text}, {IDs: []string{text}}} {
		if err := in.addFailures(ctx, s, f); err != nil {
			return err
		}
	}
	return nil
}

func (in *Inspector) addSagas(ctx context.Context, q SagaQuery, f *Found) error {
	page, err := in.Sagas(ctx, q)
	f.Sagas = append(f.Sagas, page.Sagas...)
	return err
}

func (in *Inspector) addFailures(ctx context.Context, s Selector, f *Found) error {
	found, err := in.Failures(ctx, s)
	for _, failure := range found {
		isSame := func(other Failure) bool { return other.ID == failure.ID && other.Service == failure.Service }
		if !failure.IsPoisoned() && !slices.ContainsFunc(f.Retrying, isSame) {
			f.Retrying = append(f.Retrying, failure)
		}
	}
	if err != nil || !slices.ContainsFunc(found, Failure.IsPoisoned) {
		return err
	}
	s.IsQuick, s.ReadLimit = true, mostCounted
	listing, err := in.Poison(ctx, s, nil)
	known := len(f.Poison)
	for _, m := range listing.Messages {
		if !slices.ContainsFunc(f.Poison[:known], func(other Message) bool { return other.Ref == m.Ref }) {
			f.Poison = append(f.Poison, m)
		}
	}
	return err
}
