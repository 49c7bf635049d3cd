package inspect

import (
	"cmp"
	"context"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// partsAtAGlance is how many parts of each join come with a single saga.
const partsAtAGlance = 5

// Family is a run's joins and its parent.
type Family struct {
	Joins  []Join  `json:"joins,omitempty"`
	Parent *Parent `json:"parent,omitempty"`
	// AwaitedChildren counts the aborted children that the run's undos wait for.
	AwaitedChildren int `json:"awaitedChildren,omitempty"`
}

// Join is a run's latest join of one name.
type Join struct {
	Name string `json:"name"`
	// Status is "open", "joined" once its step has run, or "given up".
	Status   string `json:"status"`
	Progress string `json:"progress"`
	Parts    int    `json:"parts"`
	Ended    int    `json:"ended"`
	Failed   int    `json:"failed"`
	// First has a few of the parts: those that failed, if any did. [Inspector.WithFamily] sets it.
	First []Part `json:"first,omitempty"`

	stored sagas.Join
}

// Relation names a parent or a child. Key is empty for a long one that is no longer stored.
type Relation struct {
	Service string `json:"service"`
	Saga    string `json:"saga"`
	Key     string `json:"key"`
}

// Parent is the instance that forked a run.
type Parent struct {
	Relation
	Join string `json:"join"`

	instance string
}

// Part is what a run has heard of one part. Its ID is also its correlation id.
type Part struct {
	Number  int    `json:"number"`
	ID      string `json:"id"`
	Type    string `json:"type"`
	Service string `json:"service"`
	// Status is "succeeded", "failed", "running" or "replies pending".
	Status   string     `json:"status"`
	Error    string     `json:"error,omitempty"`
	Children []Relation `json:"children,omitempty"`
}

func familyOf(s *sagas.State) (f Family) {
	for _, j := range s.Forks.Joins {
		join := Join{Name: j.Name, Status: "given up", Progress: j.Progress(), Parts: j.Parts, Ended: j.Succeeded + j.Failed, Failed: j.Failed, stored: j}
		if j.IsOpen() {
			join.Status = "open"
		} else if j.HasRun {
			join.Status = "joined"
		}
		f.Joins = append(f.Joins, join)
	}
	if f.AwaitedChildren = s.Forks.Stopping.Awaited; s.Parent != nil {
		p := s.Parent.Part
		f.Parent = &Parent{Relation: Relation{Service: p.Service, Saga: p.Run.Saga}, Join: p.JoinName, instance: p.Run.Instance}
		f.Parent.Key, _ = ledger.Unescape(p.Run.Instance)
	}
	return f
}

// Waiting says what the run waits for among its parts and children, if anything.
func (f Family) Waiting() string {
	if f.AwaitedChildren > 0 {
		return "waits for " + Count(f.AwaitedChildren, "aborted child saga")
	}
	var open []string
	for _, j := range f.Joins {
		if j.stored.IsOpen() {
			open = append(open, j.Name+": "+j.Progress)
		}
	}
	return strings.Join(open, "; ")
}

// WithFamily adds what takes further reads: the first parts of each join, and a parent's long key.
func (in *Inspector) WithFamily(ctx context.Context, s Saga) (_ Saga, err error) {
	if p := s.Parent; p != nil {
		if p.Relation, err = in.relation(ctx, envelope.Child{Service: p.Service, Saga: p.Saga, Instance: p.instance}); err != nil {
			return s, err
		}
	}
	for i, j := range s.Joins {
		page, err := in.Parts(ctx, s, j.Name, sagas.PartQuery{OnlyFailed: j.Failed > 0, Limit: partsAtAGlance})
		if err != nil {
			return s, err
		}
		s.Joins[i].First = page.Parts
	}
	return s, nil
}

func (in *Inspector) relation(ctx context.Context, c envelope.Child) (Relation, error) {
	key, err := sagas.Locate(in.backend, c.Service, c.Saga, c.Instance).Key(ctx)
	return Relation{Service: c.Service, Saga: c.Saga, Key: key}, err
}

// PartPage is a page of a join's parts, in the order of their forks.
type PartPage struct {
	Join  Join   `json:"join"`
	Parts []Part `json:"parts"`
	Next  string `json:"next,omitempty"`
}

// Parts lists the parts that a saga has heard of. A saga with one join needs no name for it.
func (in *Inspector) Parts(ctx context.Context, s Saga, join string, q sagas.PartQuery) (PartPage, error) {
	j, err := s.joinNamed(join)
	if err != nil {
		return PartPage{}, err
	}
	if _, err := ledger.Resume(q.Cursor, ""); q.Cursor != "" && err != nil {
		return PartPage{}, Invalid("%w", err)
	}
	q.Limit = cmp.Or(q.Limit, 100)
	parts, next, err := sagas.Locate(in.backend, s.Service, s.Name, ledger.Escape(s.Key)).Parts(ctx, s.run, j.stored, q)
	if err != nil {
		return PartPage{}, err
	}
	page := PartPage{Join: j, Parts: make([]Part, len(parts)), Next: next}
	for i, p := range parts {
		page.Parts[i] = Part{Number: p.Index + 1, ID: p.ID, Type: p.Type, Service: p.Service, Status: statusOfPart(p), Error: p.Error}
		for _, child := range p.Children() {
			r, err := in.relation(ctx, child)
			if err != nil {
				return PartPage{}, err
			}
			page.Parts[i].Children = append(page.Parts[i].Children, r)
		}
	}
	return page, nil
}

func (f Family) joinNamed(name string) (Join, error) {
	if name == "" && len(f.Joins) == 1 {
		return f.Joins[0], nil
	}
	names := make([]string, len(f.Joins))
	for i, j := range f.Joins {
		names[i] = j.Name
	}
	i := slices.Index(names, name)
	if i < 0 {
		i = slices.IndexFunc(names, func(n string) bool { return strings.EqualFold(n, strings.TrimSpace(name)) })
	}
	switch {
	case len(names) == 0:
		return Join{}, NotFound("the saga has forked nothing")
	case i < 0:
		return Join{}, NotFound("name one of the saga's joins: %q", names)
	}
	return f.Joins[i], nil
}

func statusOfPart(p sagas.Part) string {
	switch {
	case p.HasEnded && p.Error != "":
		return "failed"
	case p.HasEnded:
		return "succeeded"
	case p.AwaitsReplies():
		return "replies pending"
	}
	return "running"
}
