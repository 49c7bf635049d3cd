package recurring

import (
	"slices"
	"time"
)

// This file decides, and does no I/O.

const (
	// stillLate is how far behind a schedule may be before that counts as downtime.
	stillLate = 2 * time.Minute
	// firstClaim is how long a sender has to confirm its tick before another sends it too.
	// That is safe at any time, so the wait only saves work.
	firstClaim, longestClaim = 2 * time.Second, time.Minute
	// The row's lists keep their latest entries.
	mostReplaced, mostResent = 16, 200
)

// definition is what a build says about a schedule.
type definition struct {
	Spec    string `json:"spec"`
	CatchUp bool   `json:"catchUp,omitempty"`
}

func (d definition) String() string {
	if d.CatchUp {
		return d.Spec + " with catch-up"
	}
	return d.Spec
}

// state is the payload of a schedule's row.
type state struct {
	// definition is in force. Every process follows it, whatever its own build says.
	definition
	// Replaced were in force before. A build that has one is taken for the older of a deploy.
	Replaced []definition `json:"replaced,omitempty"`
	// Changes lists the specs that were in force for some of the time after Through.
	Changes []change `json:"changes,omitempty"`

	// Since is when the schedule was added, and Resumed when its service last came back
	// from downtime.
	Since   time.Time `json:"since"`
	Resumed time.Time `json:"resumed,omitzero"`
	// Through is the time up to which all is sent or skipped, and Last the latest due time sent.
	Through time.Time `json:"through"`
	Last    time.Time `json:"last,omitzero"`

	// Sending is the tick for Last, while it may or may not be in the queue.
	Sending *claim `json:"sending,omitempty"`
	// Resent has the one copy that counts of each tick that was sent more than once.
	Resent []validCopy `json:"resent,omitempty"`
}

// change says that a spec was in force until some time.
type change struct {
	From string    `json:"from"`
	At   time.Time `json:"at"`
}

type claim struct {
	validCopy
	Until time.Time `json:"until"`
}

type validCopy struct {
	ID   string `json:"id"`
	Copy int    `json:"copy"`
}

func lastOf[T any](list []T, n int) []T { return list[max(len(list)-n, 0):] }

// begin starts the schedule afresh, with nothing owed for the past.
func (s *state) begin(d definition, now time.Time) {
	*s = state{definition: d, Since: now, Through: later(s.Through, now), Last: s.Last, Resent: s.Resent}
}

func later(a, b time.Time) time.Time {
	if a.After(b) {
		return a
	}
	return b
}

func (s *state) replace(d definition, now time.Time) {
	if d.Spec != s.Spec {
		s.Changes = append(s.Changes, change{From: s.Spec, At: now})
	}
	others := slices.DeleteFunc(s.Replaced, func(other definition) bool { return other == d })
	s.Replaced, s.definition = lastOf(append(others, s.definition), mostReplaced), d
	// Those that are dropped could only rule out times up to their own.
	if excess := len(s.Changes) - mostReplaced; excess > 0 {
		s.passTo(s.Changes[excess-1].At)
	}
}

func (s *state) passTo(t time.Time) {
	s.Through = later(s.Through, t).UTC()
	s.Changes = slices.DeleteFunc(s.Changes, func(c change) bool { return !c.At.After(s.Through) })
}

// noteSent is for a tick that enters its queue together with the row.
func (s *state) noteSent(due time.Time) {
	s.passTo(due)
	s.Last = due.UTC()
}

// claim is for a tick that is about to be sent. If that was tried before, the new copy
// becomes the only one that counts.
func (s *state) claim(id string, due, now time.Time) {
	c := validCopy{ID: id, Copy: 1}
	if s.Sending != nil {
		c.Copy = s.Sending.Copy + 1
		others := slices.DeleteFunc(s.Resent, func(other validCopy) bool { return other.ID == id })
		s.Resent = lastOf(append(others, c), mostResent)
	}
	s.noteSent(due)
	s.Sending = &claim{validCopy: c, Until: now.Add(min(firstClaim<<min(c.Copy-1, 10), longestClaim))}
}

func (s *state) isVoid(c validCopy) bool {
	return slices.ContainsFunc(s.Resent, func(valid validCopy) bool { return valid.ID == c.ID && valid.Copy != c.Copy })
}

// timetable is a state's specs, parsed.
type timetable struct {
	Spec
	former []formerSpec
}

type formerSpec struct {
	Spec
	until time.Time
}

func (s *state) timetable(parse func(string) (Spec, error)) (t timetable, err error) {
	for _, c := range s.Changes {
		spec, err := parse(c.From)
		if err != nil {
			return t, err
		}
		t.former = append(t.former, formerSpec{spec, c.At})
	}
	t.Spec, err = parse(s.Spec)
	return t, err
}

// next returns the first due time after the given one. A time from before a change counts
// only if both specs have it. So a new spec does not fire for the past, an old one does
// not fire after its end, and a deploy loses no time that the two agree on.
func (t timetable) next(after time.Time) time.Time {
search:
	for {
		due := t.Next(after)
		for _, f := range t.former {
			if due.After(f.until) {
				continue
			}
			if theirs := f.Next(due.Add(-time.Nanosecond)); !theirs.Equal(due) {
				if after = theirs.Add(-time.Nanosecond); after.After(f.until) {
					after = f.until
				}
				continue search
			}
		}
		return due
	}
}

// pick returns the due time to send next, which may lie in the future. Without catch-up, it
// skips all but the latest of the times that passed during downtime.
func (s *state) pick(t timetable, now, downUntil time.Time) time.Time {
	due, downUntil := t.next(s.Through), later(later(s.Resumed, downUntil), now.Add(-stillLate))
	if s.CatchUp || due.After(downUntil) {
		return due
	}
	if due.Before(now.Add(-stillLate)) {
		downUntil = now // the last minutes were part of the same outage
	}
	// Looking back twice as far each time spares a walk through all that was missed.
	for back := time.Second; downUntil.Add(-back).After(due); back *= 2 {
		if found := t.next(downUntil.Add(-back)); !found.After(downUntil) {
			due = found
			break
		}
	}
	for next := t.next(due); !next.After(downUntil); next = t.next(due) {
		due = next
	}
	return due
}
