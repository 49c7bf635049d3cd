package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// DefaultStuckAfter is how long a saga may stand still before it counts as stuck.
const DefaultStuckAfter = 15 * time.Minute

// Saga is the current or last run of a saga's key.
type Saga struct {
	Service       string            `json:"service"`
	Name          string            `json:"saga"`
	Key           string            `json:"key"`
	Status        sagas.Status      `json:"status"`
	StartedAt     time.Time         `json:"startedAt"`
	UpdatedAt     time.Time         `json:"updatedAt"`
	CorrelationID string            `json:"correlationId"`
	Timeouts      []collect.Timeout `json:"timeouts,omitempty"`
	// Reason is what the run was aborted with.
	Reason string `json:"reason,omitempty"`
	// MissingKey names the key that the run is encrypted with, if that is missing here.
	MissingKey string `json:"missingKey,omitempty"`
	// Stuck says why the run seems to be going nowhere, if it does.
	Stuck string `json:"stuck,omitempty"`
	// Failures are the latest messages of its key that are poisoned or being retried.
	Failures []Failure       `json:"failures,omitempty"`
	Data     json.RawMessage `json:"data,omitempty"`
	Family

	run string
}

func sagaOf(i sagas.Instance, s *sagas.State, stuckAfter time.Duration) Saga {
	timeouts := slices.SortedFunc(slices.Values(s.Timeouts), func(a, b collect.Timeout) int { return a.Due.Compare(b.Due) })
	saga := Saga{
		Service: i.Owner, Name: i.Saga, Key: string(s.Key), Status: s.Status, StartedAt: s.StartedAt, UpdatedAt: s.UpdatedAt,
		CorrelationID: s.CorrelationID, Timeouts: timeouts, Reason: s.Reason, Data: s.Data, run: s.Run, Family: familyOf(s),
	}
	switch idle := time.Since(s.UpdatedAt); {
	case s.Status.IsFinal():
	case s.UndoError != "":
		saga.Stuck = "an undo message failed: " + s.UndoError
	case len(timeouts) > 0 && time.Since(timeouts[0].Due) >= stuckAfter:
		saga.Stuck = fmt.Sprintf("the timeout %s is %s overdue", timeouts[0].Type, Span(time.Since(timeouts[0].Due)))
	case len(timeouts) == 0 && idle >= stuckAfter:
		saga.Stuck = fmt.Sprintf("no step for %s, and no timeout is pending", Span(idle))
	}
	return saga
}

// SagaQuery selects sagas. Zero fields select all.
type SagaQuery struct {
	Service, Name, Status string
	// Key is a whole key or, in any case, a part of one.
	Key string
	// CorrelationID is that of the conversation that started the run.
	CorrelationID string
	OnlyStuck     bool
	StuckAfter    time.Duration
	// Since is the earliest start.
	Since time.Time
	// Limit is 50 by default, and Cursor the Next of the page before.
	Limit  int
	Cursor string
}

// SagaPage has the latest started first, after any whose key is exactly the one
// that was asked for.
type SagaPage struct {
	Sagas []Saga `json:"sagas"`
	Next  string `json:"next,omitempty"`
}

type sagaKind struct{ service, name string }

func (in *Inspector) sagaKinds(ctx context.Context, service, name string) ([]sagaKind, error) {
	err := cmp.Or(in.backend.Err, in.backend.NeedStore())
	if err != nil {
		return nil, err
	}
	if name != "" {
		if name, err = names.Saga(name); err != nil {
			return nil, Invalid("%w", err)
		}
	}
	services := []string{""}
	if service == "" {
		_, services, err = in.choose(ctx, nil)
	} else {
		services[0], err = in.serviceName(service)
	}
	if err != nil {
		return nil, err
	}
	kinds, err := each(ctx, services, func(ctx context.Context, service string) (kinds []sagaKind, err error) {
		found := []string{name}
		if name == "" {
			found, err = sagas.Names(ctx, in.backend, service)
		}
		for _, name := range found {
			kinds = append(kinds, sagaKind{service, name})
		}
		return kinds, err
	})
	return slices.Concat(kinds...), err
}

// SagasByKey returns the sagas with exactly this key. An empty service or name
// stands for any.
func (in *Inspector) SagasByKey(ctx context.Context, service, name, key string) ([]Saga, error) {
	kinds, err := in.sagaKinds(ctx, service, name)
	if err != nil {
		return nil, err
	}
	return in.withKey(ctx, kinds, key, DefaultStuckAfter)
}

func (in *Inspector) withKey(ctx context.Context, kinds []sagaKind, key string, stuckAfter time.Duration) ([]Saga, error) {
	found, err := each(ctx, kinds, func(ctx context.Context, k sagaKind) ([]Saga, error) {
		instance := sagas.Locate(in.backend, k.service, k.name, ledger.Escape(key))
		state, err := instance.Read(ctx)
		if s, isEncrypted := encryptedSaga(sagas.Entry{Instance: instance}, err); isEncrypted {
			return []Saga{s}, nil
		}
		if state == nil || err != nil {
			return nil, err
		}
		return in.withFailures(ctx, sagaOf(instance, state, stuckAfter), stuckAfter)
	})
	return slices.Concat(found...), err
}

// Sagas returns a page of sagas, without their data.
func (in *Inspector) Sagas(ctx context.Context, q SagaQuery) (SagaPage, error) {
	q.Limit, q.StuckAfter = cmp.Or(q.Limit, 50), cmp.Or(q.StuckAfter, DefaultStuckAfter)
	search, err := q.search()
	if err != nil {
		return SagaPage{}, err
	}
	kinds, err := in.sagaKinds(ctx, q.Service, q.Name)
	if err != nil {
		return SagaPage{}, err
	}
	mayHaveFailures, err := failures.Troubled(ctx, in.backend)
	if err != nil {
		return SagaPage{}, err
	}
	page := SagaPage{Sagas: []Saga{}}
	add := func(s Saga) {
		if slices.Contains(search.Statuses, s.Status) && (!q.OnlyStuck || s.Stuck != "") && !s.StartedAt.Before(q.Since) &&
			containsFold(s.Key, q.Key) && (q.CorrelationID == "" || s.CorrelationID == q.CorrelationID) {
			s.Data = nil
			page.Sagas = append(page.Sagas, s)
		}
	}
	if q.Key != "" && q.Cursor == "" {
		exact, err := in.withKey(ctx, kinds, q.Key, q.StuckAfter)
		if err != nil {
			return SagaPage{}, err
		}
		for _, s := range exact {
			add(s)
		}
	}
	entries, err := in.newestFirst(ctx, kinds, search)
	if err != nil {
		return SagaPage{}, err
	}
	for full := len(page.Sagas) + q.Limit; len(entries) > 0 && len(page.Sagas) < full; {
		chunk := entries[:min(len(entries), full-len(page.Sagas))]
		found, err := each(ctx, chunk, func(ctx context.Context, e sagas.Entry) ([]Saga, error) {
			state, err := e.Read(ctx)
			if s, isEncrypted := encryptedSaga(e, err); isEncrypted {
				return []Saga{s}, nil
			}
			if state == nil || err != nil || q.Key != "" && string(state.Key) == q.Key {
				return nil, err
			}
			s := sagaOf(e.Instance, state, q.StuckAfter)
			if !mayHaveFailures(s.subject()) {
				return []Saga{s}, nil
			}
			return in.withFailures(ctx, s, q.StuckAfter)
		})
		if err != nil {
			return SagaPage{}, err
		}
		for _, s := range slices.Concat(found...) {
			add(s)
		}
		if entries, page.Next = entries[len(chunk):], ""; len(entries) > 0 {
			page.Next = chunk[len(chunk)-1].Position
		}
	}
	return page, nil
}

func (q SagaQuery) search() (sagas.Search, error) {
	s := sagas.Search{Statuses: sagas.Statuses, KeyPart: q.Key, CorrelationID: q.CorrelationID, Since: q.Since, Before: strings.TrimSpace(q.Cursor), Newest: 2*q.Limit + 2}
	if status := sagas.Status(names.Fold(q.Status)); status != "" {
		if s.Statuses = []sagas.Status{status}; !slices.Contains(sagas.Statuses, status) {
			return s, Invalid("%.40q is not a status: use one of %v", q.Status, sagas.Statuses)
		}
	}
	if s.Before != "" && (len(s.Before) > 200 || !ledger.IsKey(s.Before)) {
		return s, Invalid("%.40q is not a cursor: pass the one from the page before", q.Cursor)
	}
	if q.Key != "" || q.CorrelationID != "" {
		s.Newest = 0 // some may turn out not to match
	}
	if q.OnlyStuck {
		s.Statuses, s.Newest = slices.DeleteFunc(slices.Clone(s.Statuses), sagas.Status.IsFinal), 0
	}
	return s, nil
}

// newestFirst reads each saga's index, 1,000 rows a request.
func (in *Inspector) newestFirst(ctx context.Context, kinds []sagaKind, search sagas.Search) ([]sagas.Entry, error) {
	parts, err := each(ctx, kinds, func(ctx context.Context, k sagaKind) ([]sagas.Entry, error) {
		return sagas.Entries(ctx, in.backend, k.service, k.name, search)
	})
	entries := slices.Concat(parts...)
	slices.SortFunc(entries, func(a, b sagas.Entry) int { return strings.Compare(b.Position, a.Position) })
	// A run that changed its status meanwhile is there twice.
	return slices.CompactFunc(entries, func(a, b sagas.Entry) bool { return a.Position == b.Position && a.Saga == b.Saga && a.Owner == b.Owner }), err
}
