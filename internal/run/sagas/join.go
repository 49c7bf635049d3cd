package sagas

import (
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/outbox"
)

// These are the pure rules of joins. The state holds only a join's counts. Each part has
// a row beside it (part.go), which is committed with the state and says whether the part
// has been counted. family.go has the rules for children, and partrows.go the I/O.

func (k Kind) isOfJoins() bool { return k == Joined || k == PartReport || k == AbortChildren }

// Forks is what a run keeps of its joins.
type Forks struct {
	// Joins has the latest join of each name, and Opened counts all there have been.
	Joins  []Join `json:"joins,omitempty"`
	Opened int    `json:"opened,omitempty"`
	// LastDue is when the last delayed part is due.
	LastDue time.Time `json:"lastDue,omitzero"`
	// Stopping is set while the run's undos wait for its children.
	Stopping Stopping `json:"stopping,omitzero"`
}

// Join is the progress of one join.
type Join struct {
	Name      string `json:"name"`
	Number    int    `json:"number"`
	Parts     int    `json:"parts"`
	Succeeded int    `json:"succeeded,omitempty"`
	Failed    int    `json:"failed,omitempty"`
	// Step is the message that runs the join's step, and is nil once that has run or
	// never will. StepID is its id.
	Step   *collect.Send `json:"step,omitempty"`
	StepID string        `json:"stepId"`
	HasRun bool          `json:"hasRun,omitempty"`
}

// IsOpen reports whether the join's step is still to come.
func (j Join) IsOpen() bool { return j.Step != nil }

// Progress says how many parts have ended, and how many of those failed.
func (j Join) Progress() string {
	text := fmt.Sprintf("%d of %d", j.Succeeded+j.Failed, j.Parts)
	if j.Failed > 0 {
		text += fmt.Sprintf(", %d failed", j.Failed)
	}
	return text
}

func (j Join) isReady() bool { return j.IsOpen() && j.Succeeded+j.Failed == j.Parts }

// OpenJoins returns the names of the joins whose steps are still to come.
func (s *State) OpenJoins() (names []string) {
	for _, j := range s.Forks.Joins {
		if j.IsOpen() {
			names = append(names, j.Name)
		}
	}
	return names
}

// change returns a join to change, or nil. The state that it came from keeps its own.
func (f *Forks) change(is func(Join) bool) *Join {
	i := slices.IndexFunc(f.Joins, is)
	if i < 0 {
		return nil
	}
	f.Joins = slices.Clone(f.Joins)
	return &f.Joins[i]
}

// joinFor returns the join whose step a message should run now, or nil. A step may have
// added parts since the message was sent, and then it is sent again when those have ended.
func (f Forks) joinFor(e *envelope.Envelope) *Join {
	for _, j := range f.Joins {
		if j.StepID == e.ID && (j.isReady() || j.HasRun && e.Deferrals > 0) {
			return &j
		}
	}
	return nil
}

// giveUp closes the joins of a run that takes no more steps.
func (f *Forks) giveUp() {
	f.Joins = slices.Clone(f.Joins)
	for i := range f.Joins {
		f.Joins[i].Step = nil
	}
}

// fork closes the join whose step this was, opens those that the step named, and gives
// each of its parts a place.
func (r rules) fork(s *State, in *input, res result, mark *outbox.Record) {
	f := &s.Forks
	if j := f.change(func(j Join) bool { return in.kind == Joined && j.StepID == in.envelope.ID }); j != nil {
		j.Step, j.HasRun = nil, true
	}
	if len(res.effects.Joins) > 0 {
		mark.Sends = slices.Clone(mark.Sends)
	}
	for _, step := range res.effects.Joins {
		j, isNew := f.open(step)
		for i, send := range mark.Sends {
			if send.Join != j.Name {
				continue
			}
			e := *send.Envelope
			e.Part = &envelope.Part{Service: r.service, Run: r.address(s), Join: j.Number, JoinName: j.Name, Index: j.Parts}
			if mark.Sends[i].Envelope = &e; e.DueAt.After(f.LastDue) {
				f.LastDue = e.DueAt
			}
			j.Parts++
		}
		if isNew && j.Parts == 0 && !res.effects.Completed && !res.effects.Aborted {
			mark.Sends = append(mark.Sends, j.Step.LeavingAt(res.now))
		}
	}
}

func (f *Forks) open(step collect.Send) (_ *Join, isNew bool) {
	isNamed := func(j Join) bool { return j.Name == step.Join }
	if j := f.change(isNamed); j != nil && j.IsOpen() {
		return j, false
	}
	f.Opened++
	f.Joins = append(slices.DeleteFunc(slices.Clone(f.Joins), isNamed), Join{Name: step.Join, Number: f.Opened, Step: &step, StepID: step.Envelope.ID})
	return &f.Joins[len(f.Joins)-1], true
}

func (r rules) address(s *State) envelope.Address {
	return envelope.Address{Saga: r.saga, Instance: r.id, Run: s.Run}
}

// hasForked reports whether the run can have forked a part.
func (r rules) hasForked(s *State, p *envelope.Part) bool {
	if s == nil || s.isFinal() || p == nil || p.Service != r.service || p.Run != r.address(s) || p.Join > s.Forks.Opened {
		return false
	}
	return !slices.ContainsFunc(s.Forks.Joins, func(j Join) bool { return j.Number == p.Join && p.Index >= j.Parts })
}

// partOf returns the part whose row a message may change, or nil. A reply's step
// settles the reply in its own commit, which saves a report.
func (r rules) partOf(s *State, in *input) *envelope.Part {
	p := in.envelope.Part
	if in.kind == PartReport {
		p = &in.report.Part
	} else if p == nil || !p.IsReply {
		return nil
	}
	if !r.hasForked(s, p) {
		return nil
	}
	return p
}

// settleReply follows a step whose message is a reply that a join waits for.
func (r rules) settleReply(d *decision, in *input, res result) {
	if d.state == nil || len(res.parts) == 0 {
		return
	}
	if d.isReported = true; !d.state.isFinal() {
		d.mark.NoteOwed(in.envelope)
		r.applyReport(d, res.parts[0], envelope.PartReport{Part: *in.envelope.Part.With(d.mark.Dues)}, res.now)
	}
}

// applyReport changes a part's row and, if the part has just ended, its join's counts.
func (r rules) applyReport(d *decision, before Part, report envelope.PartReport, now time.Time) {
	s := d.state
	part, started := before.hear(report)
	if j := s.Forks.change(func(j Join) bool { return j.Number == part.Join }); j != nil && part.HasEnded && !before.HasEnded {
		if part.Error == "" {
			j.Succeeded++
		} else {
			j.Failed++
		}
		if j.isReady() {
			d.mark.Sends = append(slices.Clip(d.mark.Sends), j.Step.LeavingAt(now))
		}
	}
	if s.Status == Compensating {
		r.followAbort(d, &part, started, now)
	}
	d.parts = append(d.parts, part)
}

// readReport decodes the body of a PartReport message.
func readReport(body []byte) (report envelope.PartReport, err error) {
	if err := envelope.Unmarshal(body, &report); err != nil {
		return report, fmt.Errorf("a part's report is malformed: %w", err)
	}
	return report, report.Part.Check()
}
