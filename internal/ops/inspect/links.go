package inspect

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// SagaLink is a saga that a failed message is for, or that caused it.
type SagaLink struct {
	failures.Saga
	// Key is empty if it is too long to be an address, and its saga is not stored.
	Key string `json:"key"`
	// Status is that of the message's run, once the link has been followed.
	Status sagas.Status `json:"status,omitempty"`
	// IsStored means that the key has a run to look at, if perhaps a later one.
	IsStored bool `json:"isStored,omitempty"`
}

// A link can have these beside the statuses of a run.
const (
	NotStarted sagas.Status = "not started"
	// Ended is a run that its key has moved on from, or that is no longer stored.
	Ended sagas.Status = "ended"
	// Unreadable is a run that is damaged, or encrypted with a key that is missing here.
	Unreadable sagas.Status = "unreadable"
)

// Label is the saga's name and its key.
func (l SagaLink) Label() string { return l.Name + " " + cmp.Or(ShortKey(l.Key), "with a long key") }

func linksTo(all []failures.Saga) (links []SagaLink) {
	for _, s := range all {
		key, _ := ledger.Unescape(s.Instance)
		links = append(links, SagaLink{Saga: s, Key: key})
	}
	return links
}

// FollowSagas reads the sagas of messages, and fills in their links.
func (in *Inspector) FollowSagas(ctx context.Context, messages []Message) error {
	links := make([][]SagaLink, len(messages))
	for i, m := range messages {
		links[i] = m.Sagas
	}
	return in.follow(ctx, links)
}

func (in *Inspector) follow(ctx context.Context, lists [][]SagaLink) error {
	if !in.backend.HasStore() {
		return nil
	}
	var instances []failures.Saga
	linksOf := map[failures.Saga][]*SagaLink{}
	for _, links := range lists {
		for i, l := range links {
			instance := failures.Saga{Service: l.Service, Name: l.Name, Instance: l.Instance}
			if linksOf[instance] = append(linksOf[instance], &links[i]); len(linksOf[instance]) == 1 {
				instances = append(instances, instance)
			}
		}
	}
	_, err := each(ctx, instances, func(ctx context.Context, s failures.Saga) (none struct{}, _ error) {
		state, err := sagas.Locate(in.backend, s.Service, s.Name, s.Instance).Read(ctx)
		for _, l := range linksOf[s] {
			if err == nil {
				l.fill(state)
			} else {
				l.Status = Unreadable
			}
		}
		if errors.Is(err, seal.ErrNoKey) || storage.IsRefusal(err) {
			return none, nil // one saga must not hide all the messages
		}
		return none, err
	})
	return err
}

func (l *SagaLink) fill(state *sagas.State) {
	if l.IsStored = state != nil; l.IsStored {
		l.Key = string(state.Key)
	}
	switch {
	case state != nil && (l.Run == "" || l.Run == state.Run):
		l.Status = state.Status
	case l.Run == "":
		l.Status = NotStarted
	default:
		l.Status = Ended
	}
}

// IsOfEndedSaga reports whether the run that the message belongs to takes no more steps,
// or may not. A message for one saga from another belongs to the one that it is for.
func (m Message) IsOfEndedSaga() bool {
	// The bus's own messages, such as receipts, do no harm and may be what a saga lacks.
	i := slices.IndexFunc(m.Sagas, func(l SagaLink) bool { return l.Run != "" })
	if i < 0 || m.envelope.IsOwn() {
		return false
	}
	status := m.Sagas[i].Status
	return status == Ended || status == Unreadable || status.IsFinal() || status == sagas.Compensating && !m.IsUndo
}

// IsAwaited reports whether a saga that has not ended may be waiting for the message.
func (m Message) IsAwaited() bool {
	return !m.IsOfEndedSaga() && slices.ContainsFunc(m.Sagas, func(l SagaLink) bool { return l.Status == sagas.Running || l.Status == sagas.Compensating })
}
