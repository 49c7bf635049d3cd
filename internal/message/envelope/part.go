package envelope

import (
	"errors"
	"slices"
	"strconv"
	"strings"
)

// Types of the messages that make joins work.
const (
	// TypePartReport carries a [PartReport] to the run that forked the part.
	TypePartReport = "sagabus.PartReport"
	// TypeAbortChildren has an aborted run pass the abort on to some more of its children.
	TypeAbortChildren = "sagabus.AbortChildren"
	// TypeJoined, followed by a join's name, runs that join's step.
	TypeJoined = "sagabus.Joined."
)

// Part marks a message that a join waits for. That is the forked message itself, each
// reply to the parent that follows from it, and each forwarded or deferred copy.
// Envelopes share it, so it is replaced and never changed.
type Part struct {
	// Service and Run are the parent's.
	Service string  `json:"service"`
	Run     Address `json:"run"`
	// Join counts the run's joins from 1, and Index the join's parts from 0.
	Join     int    `json:"join"`
	JoinName string `json:"name"`
	Index    int    `json:"index"`
	// From names the handler that sent this message, and Number counts what it sent from 1.
	// Both are zero for the forked message.
	From    string `json:"from,omitempty"`
	Number  int    `json:"number,omitempty"`
	IsReply bool   `json:"isReply,omitempty"`
	// Dues are those of the handlers that are through with this message.
	Dues []Dues `json:"dues,omitempty"`
}

// Dues are what one handler's work on a part's message adds for the join to wait for.
type Dues struct {
	// From is from [Part.Sender], and Sent is the highest Number that it has given.
	From string `json:"from"`
	Sent int    `json:"sent,omitempty"`
	// Child is set if the message started a run. Its later replies count on from Sent.
	Child Child `json:"child,omitzero"`
	// IsCancelled means that it would have, had its parent not been aborted.
	IsCancelled bool `json:"isCancelled,omitempty"`
}

// Child names the instance of a run that a part started.
type Child struct {
	Service  string `json:"service"`
	Saga     string `json:"saga"`
	Instance string `json:"instance"`
}

// PartReport is the receipt for a message that has a [Part], or says that a child has ended.
type PartReport struct {
	Part Part `json:"part"`
	// IsOfChild means that the run in the part's one Dues has ended.
	IsOfChild bool `json:"isOfChild,omitempty"`
	// ID and Type are the message's. Service and Error say where and how it ended.
	ID      string `json:"id,omitempty"`
	Type    string `json:"type,omitempty"`
	Service string `json:"service"`
	Error   string `json:"error,omitempty"`
}

const senderHashLength = 13

// Sender returns the From of what a handler sends for this message.
func (p *Part) Sender(service, handler string) string {
	return p.hash() + Derive(service, handler)[:senderHashLength]
}

// Caused reports whether a sender is one of this message's handlers.
func (p *Part) Caused(sender string) bool { return strings.HasPrefix(sender, p.hash()) }

func (p *Part) hash() string {
	return Derive(p.Run.Run, strconv.Itoa(p.Join), strconv.Itoa(p.Index), p.From, strconv.Itoa(p.Number))[:senderHashLength]
}

// With returns the part with one more handler's dues. Those of another message are left
// out: it had the same id, so a saga took this one for its duplicate.
func (p *Part) With(d Dues) *Part {
	if p == nil || !p.Caused(d.From) {
		return p
	}
	with := *p
	with.Dues = append(slices.DeleteFunc(slices.Clone(p.Dues), func(old Dues) bool { return old.From == d.From }), d)
	return &with
}

// Check refuses a part that no run could have forked.
func (p *Part) Check() error {
	if p.Service == "" || p.Run.Run == "" || p.Join < 1 || p.Index < 0 || p.Number < 0 {
		return errors.New("a forked part does not name its parent, join and place")
	}
	return nil
}

// PartsOnly leads the "sbonly" of a message with a part. A build without joins would
// handle the message and never tell the parent. It finds no handler of this name, and
// so leaves the message to a newer build, which lists the name among its handlers.
const PartsOnly = "(upgrade Sagabus to take forked parts)"

func (w *wire) writePart(p *Part) (err error) {
	if p == nil {
		return nil
	}
	w.Attributes = new(*w.Attributes)
	w.Only = PartsOnly + w.Only
	w.Part, err = nested(p)
	return err
}

func (e *Envelope) readPart(text string) error {
	e.Only = strings.TrimPrefix(e.Only, PartsOnly)
	if err := readNested("sbpart", text, &e.Part); err != nil || e.Part == nil {
		return err
	}
	return e.Part.Check()
}
