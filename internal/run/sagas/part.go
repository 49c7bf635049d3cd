package sagas

import (
	"cmp"
	"slices"

	"github.com/sagabus/sagabus/internal/message/envelope"
)

// Part is the payload of a part's row: all that its parent has heard of it. Reports
// come in any order and any number of times, and each only adds to what is known.
type Part struct {
	// Join and Index say which part this is. Join is the join's number.
	Join  int `json:"join"`
	Index int `json:"index"`

	ID      string `json:"id,omitempty"`
	Type    string `json:"type,omitempty"`
	Service string `json:"service,omitempty"`
	// Error is the first that was reported before the part ended.
	Error string `json:"error,omitempty"`
	// IsSettled means that the forked message has left its queue.
	IsSettled bool     `json:"isSettled,omitempty"`
	Senders   []Sender `json:"senders,omitempty"`
	// HasEnded means that the join has counted the part. It never does so again.
	HasEnded bool `json:"hasEnded,omitempty"`
	// IsAwaited means that the parent's undos wait for the part's children.
	IsAwaited bool `json:"isAwaited,omitempty"`
}

// Sender is one handler or saga that took one of a part's messages.
type Sender struct {
	ID string `json:"id"`
	// Sent counts its replies and copies, and Settled has the numbers of those that are through.
	Sent        int            `json:"sent,omitempty"`
	Settled     numbers        `json:"settled,omitempty"`
	Child       envelope.Child `json:"child,omitzero"`
	ChildStatus childStatus    `json:"childStatus,omitempty"`
}

// childStatus only rises, except that a child that did not start after all is forgotten.
// The values are stored.
type childStatus int

const (
	noChild childStatus = iota
	childStarting
	childRunning
	childEnded
)

func (s Sender) hasLiveChild() bool {
	return s.ChildStatus == childStarting || s.ChildStatus == childRunning
}

func (s Sender) holdsUp() bool { return s.ChildStatus == childRunning || !s.Settled.reach(s.Sent) }

// Children returns the instances in which the part has started a run.
func (p Part) Children() (children []envelope.Child) {
	for _, s := range p.Senders {
		if s.ChildStatus >= childRunning {
			children = append(children, s.Child)
		}
	}
	return children
}

// AwaitsReplies reports whether only replies or copies of its message keep the part from ending.
func (p Part) AwaitsReplies() bool {
	return p.IsSettled && !p.HasEnded && !slices.ContainsFunc(p.Senders, Sender.hasLiveChild)
}

// sender returns a sender to change, which it adds if it is new.
func (p *Part) sender(id string) *Sender {
	p.Senders = slices.Clone(p.Senders)
	i := slices.IndexFunc(p.Senders, func(s Sender) bool { return s.ID == id })
	if i < 0 {
		i, p.Senders = len(p.Senders), append(p.Senders, Sender{ID: id})
	}
	return &p.Senders[i]
}

// noteChild reports whether it has told anything new.
func (p *Part) noteChild(d envelope.Dues, status childStatus) (isNews bool) {
	s := p.sender(d.From)
	if isNews = status > s.ChildStatus || status == childStarting && s.ChildStatus == status && s.Child != d.Child; isNews {
		s.Child, s.ChildStatus = d.Child, status
	}
	return isNews
}

const errParentAborted = "its parent was aborted before it started"

// hear returns the part after a report, and the children that it is the first to call running.
func (p Part) hear(r envelope.PartReport) (_ Part, started []envelope.Child) {
	isFirst, status := true, childEnded
	if !r.IsOfChild {
		isFirst, status = p.settle(r), childRunning
	}
	for _, d := range r.Part.Dues {
		s := p.sender(d.From)
		s.Sent = max(s.Sent, d.Sent)
		if d.IsCancelled {
			r.Error = cmp.Or(r.Error, errParentAborted)
		}
		if d.Child != (envelope.Child{}) && p.noteChild(d, status) && status == childRunning {
			started = append(started, d.Child)
		}
	}
	for _, s := range p.Senders {
		if !r.IsOfChild && s.ChildStatus == childStarting && r.Part.Caused(s.ID) {
			*p.sender(s.ID) = Sender{ID: s.ID, Sent: s.Sent, Settled: s.Settled}
		}
	}
	if isFirst && r.Error != "" && p.Error == "" && !p.HasEnded {
		p.Error, p.Service = r.Error, r.Service
	}
	p.HasEnded = p.HasEnded || p.IsSettled && !slices.ContainsFunc(p.Senders, Sender.holdsUp)
	return p, started
}

// settle notes that a message is through, and reports whether this is the first word of that.
func (p *Part) settle(r envelope.PartReport) (isFirst bool) {
	if !r.Part.IsReply {
		p.ID, p.Type, p.Service = r.ID, r.Type, cmp.Or(p.Service, r.Service)
	}
	if r.Part.From == "" {
		isFirst, p.IsSettled = !p.IsSettled, true
		return isFirst
	}
	s := p.sender(r.Part.From)
	s.Settled, isFirst = s.Settled.with(r.Part.Number)
	return isFirst
}

// hasSettled reports whether one of the part's messages is known to be through.
func (p Part) hasSettled(message envelope.Part) bool {
	return !p.settle(envelope.PartReport{Part: message})
}

// numbers is a set as sorted ranges with gaps between them, so it stays small however
// many replies a child sends.
type numbers [][2]int

// reach reports whether all from 1 to n are there.
func (set numbers) reach(n int) bool {
	return n == 0 || len(set) > 0 && set[0][0] <= 1 && set[0][1] >= n
}

func (set numbers) with(n int) (_ numbers, isNew bool) {
	merged := make(numbers, 0, len(set)+1)
	own := [2]int{n, n}
	for _, r := range set {
		switch {
		case r[0] <= n && n <= r[1]:
			return set, false
		case r[1] == n-1:
			own[0] = r[0]
		case r[0] == n+1:
			own[1] = r[1]
		default:
			merged = append(merged, r)
		}
	}
	at, _ := slices.BinarySearchFunc(merged, n, func(r [2]int, n int) int { return cmp.Compare(r[0], n) })
	return slices.Insert(merged, at, own), true
}
