package sagas

import (
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
)

// These are the pure rules between a parent and its children.
//
// A child writes itself into its part's row before it starts, and then reads whether the
// parent is aborted. The parent commits its abort, and then reads the rows. So either the
// child does not start, or the parent finds it. The parent's undos wait for the children
// that it found, and for no part that is still in a queue.

// Stopping is how far an aborted run has come with its children.
type Stopping struct {
	// IsSearching means that the parts after Cursor have not been looked at.
	IsSearching bool   `json:"isSearching,omitempty"`
	Cursor      string `json:"cursor,omitempty"`
	// Awaited counts the parts whose children have been told to abort and have not ended.
	Awaited int `json:"awaited,omitempty"`
}

func (s Stopping) isOver() bool { return !s.IsSearching && s.Awaited == 0 }

// notice is one of the bus's own messages. The decision names it, and the commit gives it an envelope.
type notice struct {
	service     string
	to          envelope.Address
	messageType string
	body        any
}

// parentOf returns the tie of the run that a message starts, or nil if it is no part.
func (r rules) parentOf(in *input) *collect.Parent {
	p := in.envelope.Part
	if p == nil || p.IsReply {
		return nil
	}
	parent := &collect.Parent{Part: *p, Dues: envelope.Dues{
		From: p.Sender(r.service, worker.SagaRoute(r.saga)), Child: envelope.Child{Service: r.service, Saga: r.saga, Instance: r.id},
	}}
	parent.Part.Dues = nil
	return parent
}

// cancelStart is for a starter whose parent is aborted. Its mark keeps a copy from starting the run later.
func (r rules) cancelStart(in *input) decision {
	return decision{isLate: true, mark: &outbox.Record{Dues: envelope.Dues{From: r.parentOf(in).Dues.From, IsCancelled: true}}}
}

// countReplies notes what a child's step has sent to its parent.
func (s *State) countReplies(isFirstStep bool, mark *outbox.Record) {
	if s.Parent == nil {
		return
	}
	s.Parent = new(*s.Parent)
	for _, send := range mark.Sends {
		if e := send.Envelope; e != nil && e.Part != nil && e.Part.From == s.Parent.Dues.From {
			s.Parent.Dues.Sent = max(s.Parent.Dues.Sent, e.Part.Number)
		}
	}
	if isFirstStep {
		mark.Dues = s.Parent.Dues
	}
}

// tellFamily adds what follows from a run's new status, whatever has changed it.
func (r rules) tellFamily(before *State, d *decision) {
	s := d.state
	if s.Forks.Stopping.IsSearching && (before == nil || before.Status != Compensating) {
		d.notices = append(d.notices, r.searchOn(s))
	}
	if !s.isFinal() || s.Parent == nil {
		return
	}
	report := envelope.PartReport{Part: s.Parent.Part, IsOfChild: true, Service: r.service}
	report.Part.Dues = []envelope.Dues{s.Parent.Dues}
	if s.Status != Completed {
		report.Error = envelope.ErrorText(fmt.Errorf("the saga %s was %s: %s", r.saga, s.Status, s.Reason))
	}
	d.notices = append(d.notices, notice{report.Part.Service, report.Part.Run, envelope.TypePartReport, report})
}

func (r rules) searchOn(s *State) notice {
	return notice{r.service, r.address(s), envelope.TypeAbortChildren, struct{}{}}
}

// abortOrder names the parent and not the run, which has no id until it is committed.
func (r rules) abortOrder(s *State, child envelope.Child) notice {
	order := envelope.Stop{Reason: envelope.ErrorText(fmt.Errorf("its parent was aborted: %s", s.Reason)), ChildOf: r.address(s)}
	return notice{child.Service, envelope.Address{Saga: child.Saga, Instance: child.Instance}, envelope.TypeStop, order}
}

// abortChildren orders the children of some more parts to abort.
func (r rules) abortChildren(s State, res result) decision {
	d := decision{state: &s, mark: &outbox.Record{}}
	for _, part := range res.parts {
		for _, sender := range part.Senders {
			if sender.hasLiveChild() {
				d.notices = append(d.notices, r.abortOrder(&s, sender.Child))
			}
		}
		part.IsAwaited = true
		d.parts = append(d.parts, part)
	}
	s.UpdatedAt, s.Forks.Stopping = res.now, Stopping{IsSearching: res.cursor != "", Cursor: res.cursor, Awaited: s.Forks.Stopping.Awaited + len(res.parts)}
	if s.Forks.Stopping.IsSearching {
		d.notices = append(d.notices, r.searchOn(&s))
	}
	s.undoNext(res.now, d.mark)
	return d
}

// followAbort takes a report while the parent is compensating.
func (r rules) followAbort(d *decision, part *Part, started []envelope.Child, now time.Time) {
	s := d.state
	// An earlier order may have come between such a child's look at its parent and its commit.
	for _, child := range started {
		d.notices = append(d.notices, r.abortOrder(s, child))
	}
	if part.IsAwaited && !slices.ContainsFunc(part.Senders, Sender.hasLiveChild) {
		part.IsAwaited = false
		s.Forks.Stopping.Awaited--
		s.undoNext(now, d.mark)
	}
}

// obeys reports whether an order to stop is meant for this run.
func (s *State) obeys(order envelope.Stop) bool {
	return order.ChildOf == envelope.Address{} || s.Parent != nil && s.Parent.Part.Run == order.ChildOf
}
