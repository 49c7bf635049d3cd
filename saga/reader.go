package saga

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// ErrNotFound reports a key with no stored instance: it has not started, or it
// ended longer ago than the retention period.
var ErrNotFound = errors.New("no saga instance has this key")

// Status is where a run stands.
type Status string

// The statuses of a run. Compensating lies between [Instance.Abort] and Aborted.
// Terminated is for a run that an operator ended without its undos.
const (
	Running      Status = "running"
	Compensating Status = "compensating"
	Completed    Status = "completed"
	Aborted      Status = "aborted"
	Terminated   Status = "terminated"
)

// Snapshot is an instance's current or last run. It may gain fields.
type Snapshot[D any] struct {
	Key                  string
	Status               Status
	Data                 D
	StartedAt, UpdatedAt time.Time
	// CorrelationID is that of the message that started the run.
	CorrelationID string
	Timeouts      []Timeout
	// Reason is what the run was aborted or terminated with. UndoError is set while an undo
	// message is in the poison queue.
	Reason, UndoError string
	// Joins has the latest join of each name. Parent is nil unless a forked part started the run.
	Joins  []Join
	Parent *Parent
}

// Timeout is a pending timeout.
type Timeout struct {
	Type, Name string
	Due        time.Time
}

// Reader reads one saga's instances from any process. It takes no lock.
type Reader[D any] struct {
	backend *storage.Backend
	service string
	engine  *sagas.Saga
	err     error
}

// NewReader returns a reader for the saga that a service registered under a
// name. Pass the saga's [Version], if it has one. A bad name is reported by each
// call of the reader.
func NewReader[D any](b *backend.Backend, service, name string, opts ...Option) *Reader[D] {
	r := &Reader[D]{backend: seam.Open(b)}
	var serviceErr, sagaErr error
	r.service, serviceErr = names.Service(r.backend.Prefix, service)
	r.engine, sagaErr = configure(name, opts)
	r.err = errors.Join(r.backend.Err, serviceErr, sagaErr)
	return r
}

// Get returns the instance with a key, or [ErrNotFound].
func (r *Reader[D]) Get(ctx context.Context, key string) (Snapshot[D], error) {
	if r.err != nil {
		return Snapshot[D]{}, r.err
	}
	state, err := sagas.Locate(r.backend, r.service, r.engine.Name, ledger.Escape(key)).Read(ctx)
	if state == nil || err != nil {
		return Snapshot[D]{}, cmp.Or(err, ErrNotFound)
	}
	return r.snapshot(ctx, state)
}

// Query selects instances. Zero fields select all.
type Query struct {
	Status                      Status
	StartedAfter, StartedBefore time.Time
	// Limit is the size of a page: 100 by default, and at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// Page is a part of a listing. It can be short, or empty, and not the last.
type Page[D any] struct {
	Instances []Snapshot[D]
	// Next is empty on the last page.
	Next string
}

// List returns a page of instances, the earliest started first. It reads an
// index, so its cost does not grow with the instances that it leaves out.
func (r *Reader[D]) List(ctx context.Context, q Query) (Page[D], error) {
	statuses := sagas.Statuses
	if q.Status != "" {
		statuses = []sagas.Status{sagas.Status(names.Fold(string(q.Status)))}
	}
	switch {
	case r.err != nil:
		return Page[D]{}, r.err
	case !slices.Contains(sagas.Statuses, statuses[0]):
		return Page[D]{}, fmt.Errorf("%.40q is not a status: use one of %v", q.Status, sagas.Statuses)
	case q.Limit < 0 || q.Limit > 1000:
		return Page[D]{}, fmt.Errorf("a page cannot hold %d instances: ask for up to 1,000", q.Limit)
	}
	states, next, err := sagas.List(ctx, r.backend, r.service, r.engine.Name, sagas.Query{
		Statuses: statuses, StartedAfter: q.StartedAfter, StartedBefore: q.StartedBefore, Limit: cmp.Or(q.Limit, 100), Cursor: q.Cursor,
	})
	if err != nil {
		return Page[D]{}, err
	}
	page := Page[D]{Instances: make([]Snapshot[D], len(states)), Next: next}
	for i, state := range states {
		if page.Instances[i], err = r.snapshot(ctx, state); err != nil {
			return Page[D]{}, err
		}
	}
	return page, nil
}

func (r *Reader[D]) snapshot(ctx context.Context, state *sagas.State) (Snapshot[D], error) {
	s := Snapshot[D]{
		Key: string(state.Key), Status: Status(state.Status), StartedAt: state.StartedAt, UpdatedAt: state.UpdatedAt,
		CorrelationID: state.CorrelationID, Reason: state.Reason, UndoError: state.UndoError,
	}
	for _, t := range state.Timeouts {
		s.Timeouts = append(s.Timeouts, Timeout{Type: t.Type, Name: t.Name, Due: t.Due})
	}
	data, err := r.engine.Schema.Upgrade(state)
	if err == nil {
		_, err = openData(data, &s.Data)
	}
	if err != nil {
		return Snapshot[D]{}, fmt.Errorf("the instance %.80q of %s: %w", s.Key, r.engine.Name, err)
	}
	err = r.addFamily(ctx, state, &s)
	return s, err
}
