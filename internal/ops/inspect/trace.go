package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/sagas"
)

// TraceQuery selects a page of a conversation.
type TraceQuery struct {
	CorrelationID string
	// Saga, if set, narrows the page to that key's steps and what they caused. Those
	// may be in other conversations too, so CorrelationID is not looked at.
	Saga *Saga
	// Limit is history.DefaultLimit by default, and Before the Older of the page before.
	Limit  int
	Before string
}

// Trace is a page of a conversation.
type Trace struct {
	CorrelationID string `json:"correlationId"`
	// Runs holds the latest, oldest first.
	Runs []Run `json:"runs"`
	// Older leads to the page before, if there is one.
	Older string `json:"older,omitempty"`
	// Pending holds what was sent and has no recorded run yet. Only the latest page has it.
	Pending []Pending `json:"pending,omitempty"`
}

// Pending is a message on its way, or to a service that keeps no history.
type Pending struct {
	From string `json:"from"`
	history.Send
}

// Trace returns a page of a conversation, which has no runs if the history has none.
func (in *Inspector) Trace(ctx context.Context, q TraceQuery) (t Trace, err error) {
	limit := cmp.Or(q.Limit, history.DefaultLimit)
	var records, known []history.Record
	if q.Saga == nil {
		t.CorrelationID = q.CorrelationID
		records, err = history.Page(ctx, in.backend, q.CorrelationID, q.Before, limit+1)
		known = records
	} else {
		t.CorrelationID = q.Saga.CorrelationID
		_, known, err = in.partOf(ctx, *q.Saga, 0)
		records = slices.DeleteFunc(slices.Clone(known), func(r history.Record) bool { return r.ID <= q.Before })
	}
	if len(records) > limit {
		records = records[len(records)-limit:]
		t.Older = records[0].ID
	}
	if err == nil && q.Saga != nil {
		records, err = in.inFull(ctx, records)
	}
	if err == nil {
		t.Runs, err = in.withFates(ctx, records, known)
	}
	if err == nil && q.Before == "" {
		t.Pending, err = in.pending(ctx, records)
	}
	return t, err
}

func (in *Inspector) pending(ctx context.Context, runs []history.Record) (all []Pending, err error) {
	accounted := map[string]bool{}
	for _, r := range runs {
		accounted[r.Message.ID] = true
	}
	for _, r := range runs {
		for _, s := range r.Sends {
			if s.Type == "" || s.To == "" || accounted[s.ID] || s.Kind == "defer" || s.BeginsConversation {
				continue
			}
			accounted[s.ID] = true
			if isWanted, err := in.isWanted(ctx, r, s); err != nil {
				return nil, err
			} else if isWanted {
				all = append(all, Pending{From: r.Service, Send: s})
			}
		}
	}
	return all, nil
}

// isWanted is false for a timeout that its saga has since cancelled or moved, and
// for an event, which may have no subscriber.
func (in *Inspector) isWanted(ctx context.Context, r history.Record, s history.Send) (bool, error) {
	if s.Kind != "timeout" || r.Saga.Instance == "" {
		return s.Kind != "publish", nil
	}
	state, err := sagas.Locate(in.backend, r.Service, r.Saga.Name, r.Saga.Instance).Read(ctx)
	if errors.Is(err, seal.ErrNoKey) {
		return true, nil // for all that can be seen
	}
	if state == nil || err != nil {
		return false, err
	}
	for _, timeout := range state.Timeouts {
		if timeout.ID == s.ID {
			return true, nil
		}
	}
	return false, nil
}

// SagasOf returns the sagas that took part in a conversation and are still stored.
func (in *Inspector) SagasOf(ctx context.Context, t Trace) ([]Saga, error) {
	const most = 20
	var instances []sagas.Instance
	for _, r := range t.Runs {
		if i := sagas.Locate(in.backend, r.Service, r.Saga.Name, r.Saga.Instance); i.ID != "" && len(instances) < most && !slices.Contains(instances, i) {
			instances = append(instances, i)
		}
	}
	found, err := each(ctx, instances, func(ctx context.Context, i sagas.Instance) ([]Saga, error) {
		state, err := i.Read(ctx)
		if s, isEncrypted := encryptedSaga(sagas.Entry{Instance: i}, err); isEncrypted {
			return []Saga{s}, nil
		}
		if state == nil || err != nil {
			return nil, err
		}
		return []Saga{sagaOf(i, state, DefaultStuckAfter)}, nil
	})
	return slices.Concat(found...), err
}
