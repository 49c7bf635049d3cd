package saga

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Join is the progress of a run's latest join of one name. The counts stop when the run
// ends. It may gain fields.
type Join struct {
	Name                     string
	Parts, Succeeded, Failed int
	// IsOpen means that its step is still to come.
	IsOpen bool
}

// String says how many parts have ended, and how many of those failed: "497 of 500, 2 failed".
func (j Join) String() string {
	return sagas.Join{Parts: j.Parts, Succeeded: j.Succeeded, Failed: j.Failed}.Progress()
}

// Ref names an instance: Service and Saga are what [NewReader] takes, and Key what
// [Reader.Get] does. A very long Key is empty once its instance is no longer stored.
type Ref struct{ Service, Saga, Key string }

// Parent is the instance whose fork started a run.
type Parent struct {
	Ref
	Join string
}

// Part is what a parent has heard of one of its parts. It may gain fields.
type Part struct {
	// ID and Type are the forked message's. The ID is also the part's correlation id.
	ID, Type, Service string
	HasEnded          bool
	// Error is set if the part has failed, or will when it ends.
	Error string
	// Children are the instances in which the part started a run.
	Children []Ref
}

// PartQuery selects a page of a join's parts.
type PartQuery struct {
	OnlyFailed bool
	// Limit is the size of a page: 100 by default, and at most 1,000.
	Limit int
	// Cursor is the Next of the page before.
	Cursor string
}

// PartPage is a page of parts. Next is empty on the last.
type PartPage struct {
	Parts []Part
	Next  string
}

// Parts lists the parts of an instance's latest join of a name, in the order of their
// forks. A part shows once it has been handled, has failed or is starting a child. The
// error is [ErrNotFound] if there is no such instance or join.
func (r *Reader[D]) Parts(ctx context.Context, key, join string, q PartQuery) (PartPage, error) {
	if r.err != nil {
		return PartPage{}, r.err
	}
	if q.Limit < 0 || q.Limit > 1000 {
		return PartPage{}, fmt.Errorf("a page cannot hold %d parts: ask for up to 1,000", q.Limit)
	}
	instance := sagas.Locate(r.backend, r.service, r.engine.Name, ledger.Escape(key))
	state, err := instance.Read(ctx)
	if state == nil || err != nil {
		return PartPage{}, cmp.Or(err, ErrNotFound)
	}
	i := slices.IndexFunc(state.Forks.Joins, func(j sagas.Join) bool { return j.Name == join })
	if i < 0 {
		return PartPage{}, fmt.Errorf("%w and a join named %.100q: its Snapshot lists the joins that it has opened", ErrNotFound, join)
	}
	parts, next, err := instance.Parts(ctx, state.Run, state.Forks.Joins[i], sagas.PartQuery{OnlyFailed: q.OnlyFailed, Limit: cmp.Or(q.Limit, 100), Cursor: q.Cursor})
	if err != nil {
		return PartPage{}, err
	}
	page := PartPage{Parts: make([]Part, len(parts)), Next: next}
	for n, p := range parts {
		page.Parts[n] = Part{ID: p.ID, Type: p.Type, Service: p.Service, HasEnded: p.HasEnded, Error: p.Error}
		for _, child := range p.Children() {
			ref, err := r.refTo(ctx, child.Service, child.Saga, child.Instance)
			if err != nil {
				return PartPage{}, err
			}
			page.Parts[n].Children = append(page.Parts[n].Children, ref)
		}
	}
	return page, nil
}

func (r *Reader[D]) refTo(ctx context.Context, service, saga, id string) (Ref, error) {
	key, err := sagas.Locate(r.backend, service, saga, id).Key(ctx)
	return Ref{Service: service, Saga: saga, Key: key}, err
}

func (r *Reader[D]) addFamily(ctx context.Context, state *sagas.State, s *Snapshot[D]) (err error) {
	for _, j := range state.Forks.Joins {
		s.Joins = append(s.Joins, Join{Name: j.Name, Parts: j.Parts, Succeeded: j.Succeeded, Failed: j.Failed, IsOpen: j.IsOpen()})
	}
	if state.Parent != nil {
		p := state.Parent.Part
		s.Parent = &Parent{Join: p.JoinName}
		s.Parent.Ref, err = r.refTo(ctx, p.Service, p.Run.Saga, p.Run.Instance)
	}
	return err
}
