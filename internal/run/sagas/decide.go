package sagas

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// maxLinks bounds a run's aliases and groups, which one expiry must list.
	maxLinks = 200
	// Each step reads and writes all of a run's undos and timeouts.
	maxUndos    = 1000
	maxTimeouts = 1000
)

// result is what the world outside the rules adds to a message: the time, a fresh
// id, and what the user's step or hook did, if treat asked for one.
type result struct {
	now time.Time
	// newRun is the id of the run that the message starts, if it starts one.
	newRun string
	err    error
	sends  []collect.Send
	// succeeded is false if middleware skipped the step or swallowed its error.
	succeeded bool
	data      []byte
	effects   collect.Effects
	// parts are the rows that the message concerns. After a search for children, cursor is
	// where it goes on, or empty at its end.
	parts  []Part
	cursor string
	// isCancelled means that the message would start a child of an aborted parent.
	isCancelled bool
}

// decision is what a message does to an instance.
type decision struct {
	// state is nil if the run stays as it was.
	state *State
	// mark is committed with the state, and holds the sends and the changes to the
	// indexes. With none, nothing is stored and err is the message's outcome.
	mark   *outbox.Record
	err    error
	isLate bool
	// parts are the rows that are committed with the state, and notices leave with the sends.
	parts   []Part
	notices []notice
	// isReported means that the message is a part's reply, and parts says that it was handled.
	isReported bool
}

// decide is the saga's one transition. A new kind of message needs a treatment in
// treat and a case here, and a new verb of a step needs a line in applyStep.
func (r rules) decide(s *State, in *input, res result) (d decision) {
	switch how := r.treat(s, in); {
	case res.err != nil:
		d.err = res.err
	case how == runStep && res.isCancelled:
		d = r.cancelStart(in)
	case how == runStep && res.succeeded:
		d = r.applyStep(s, in, res)
		r.settleReply(&d, in, res)
	case how == takeReport:
		d = decision{state: new(*s), mark: &outbox.Record{}}
		d.state.UpdatedAt = res.now
		r.applyReport(&d, res.parts[0], in.report, res.now)
	case how == findChildren:
		d = r.abortChildren(*s, res)
	case how == takeReceipt:
		d = applyReceipt(*s, in.body, res.now)
	case how == takeStop:
		d = applyStop(*s, in.body, res.now)
	case how == runStep || how == hookNotStarted || how == hookEnded || how == dropLate:
		// Even an empty mark is needed, or a duplicate could change the key's next run.
		d.mark, d.isLate = &outbox.Record{Sends: res.sends}, how == hookEnded || how == dropLate
	case how == discardExpired:
		d.mark = &outbox.Record{Discarded: true}
	default:
		d.err = r.whyNot(how, s, in)
	}
	if d.state != nil {
		r.tellFamily(s, &d)
	}
	if d.state != nil && d.mark.IsOrdered() {
		// The clock keeps positions rising from run to run.
		d.state.Position = max(d.state.Position+1, res.now.UnixMicro())
	}
	return d
}

// runFor returns the run that a step works on, which is a new one if the last has ended.
func (r rules) runFor(s *State, in *input, res result) State {
	if s != nil && !s.isFinal() {
		return *s
	}
	return State{
		Key: []byte(in.key), Run: res.newRun, Status: Running, StartedAt: res.now, Version: r.version,
		CorrelationID: collect.Correlation(in.envelope), Originator: collect.AskerOf(in.envelope), Parent: r.parentOf(in),
	}
}

func (r rules) applyStep(s *State, in *input, res result) decision {
	before, asked := r.runFor(s, in, res), res.effects
	next, mark := before, &outbox.Record{Sends: res.sends}
	next.UpdatedAt, next.Data, next.Version = res.now, res.data, r.version
	next.Timeouts = mergeTimeouts(before.Timeouts, asked.Timeouts, in.envelope.ID)
	next.Undo = append(slices.Clip(before.Undo), asked.Undo...)
	mark.Link = r.link(&next, asked)
	next.countReplies(s == nil || s.isFinal(), mark)
	r.fork(&next, in, res, mark)
	switch {
	case asked.Aborted:
		next.abort(asked.Reason, res.now, mark)
	case asked.Completed:
		next.Status, next.Undo = Completed, nil
		next.stop(mark)
	}
	if err := r.check(&before, &next); err != nil {
		return decision{err: storage.Refuse(err)}
	}
	return decision{state: &next, mark: mark}
}

// check refuses a step that takes its run past a limit. A run that an older build
// stored past the limit on undos or timeouts is not held to it, and an abort never is.
func (r rules) check(before, after *State) error {
	switch {
	case len(after.Data) > r.maxData:
		return errors.New("the saga's data is over the body limit: keep less in it, or raise backend.WithMaxBodySize")
	case len(after.Links) > maxLinks:
		return fmt.Errorf("a saga instance may have %d aliases and groups together: add fewer", maxLinks)
	case len(after.Undo) > maxUndos && len(before.Undo) <= maxUndos && after.Status == Running:
		return fmt.Errorf("a saga instance may have %d undo messages: let one undo cover several pieces of work, or split the work among instances", maxUndos)
	case len(after.Timeouts) > maxTimeouts && len(before.Timeouts) <= maxTimeouts:
		return fmt.Errorf("a saga instance may have %d pending timeouts: set only the earliest, or split them among instances", maxTimeouts)
	case len(after.Undo) <= max(len(before.Undo), 1):
		return nil
	}
	// A receipt names its undo by id alone.
	ids := make(map[string]bool, len(after.Undo))
	for i, undo := range after.Undo {
		if ids[undo.Envelope.ID] && i >= len(before.Undo) {
			return fmt.Errorf("two undo messages have the id %.80q: give each its own, or leave out bus.WithID", undo.Envelope.ID)
		}
		ids[undo.Envelope.ID] = true
	}
	return nil
}

// mergeTimeouts returns what is pending after a step, less the timeout that ran it.
func mergeTimeouts(pending, changes []collect.Timeout, firedID string) []collect.Timeout {
	changed := make(map[collect.TimeoutKey]bool, len(changes))
	for _, t := range changes {
		changed[t.Key()] = true
	}
	var merged []collect.Timeout
	for _, t := range pending {
		if t.ID != firedID && !changed[t.Key()] {
			merged = append(merged, t)
		}
	}
	for _, t := range changes {
		if t.ID != "" {
			merged = append(merged, t)
		}
	}
	return merged
}

// link adds a step's aliases and groups to a run, and returns those that are new.
// It stops one past the limit.
func (r rules) link(s *State, asked collect.Effects) []ledger.Ref {
	known := len(s.Links)
	add := func(index string, names []string) {
		for _, name := range names {
			id := ledger.Escape(name)
			ref := ledger.Ref{Subject: id, Key: ledger.Key(index, r.saga, id, r.id, s.Run)}
			if len(s.Links) <= maxLinks && !slices.Contains(s.Links, ref) {
				s.Links = append(slices.Clip(s.Links), ref)
			}
		}
	}
	add(ledger.Alias, asked.Aliases)
	add(ledger.Group, asked.Groups)
	return s.Links[known:]
}

// stop gives up what only a running instance has. Aliases stay, so that a message
// that comes by one is known to be late.
func (s *State) stop(mark *outbox.Record) {
	s.Timeouts = nil
	s.Forks.giveUp()
	for _, ref := range s.Links {
		if ledger.Parts(ref.Key)[0] == ledger.Group {
			mark.Unlink = append(mark.Unlink, ref)
		}
	}
}

func (s *State) abort(reason string, now time.Time, mark *outbox.Record) {
	s.Status, s.Reason, s.AbortedAt = Compensating, reason, now
	s.stop(mark)
	s.Forks.Stopping.IsSearching = s.Forks.Opened > 0
	s.undoNext(now, mark)
}

// undoNext sends the newest undo message or, with none left, ends the run. It does
// neither until the run's children have ended.
func (s *State) undoNext(now time.Time, mark *outbox.Record) {
	if !s.Forks.Stopping.isOver() {
		return
	}
	if len(s.Undo) == 0 {
		s.Status = Aborted
		return
	}
	mark.Sends = append(slices.Clip(mark.Sends), s.Undo[len(s.Undo)-1].LeavingAt(now))
}

// applyReceipt moves compensation on, or notes why it is stuck.
func applyReceipt(s State, body []byte, now time.Time) decision {
	var receipt envelope.Receipt
	if err := json.Unmarshal(body, &receipt); err != nil {
		return decision{err: storage.Refuse(err)}
	}
	mark := &outbox.Record{}
	if s.UpdatedAt, s.UndoError = now, receipt.Error; receipt.Error == "" {
		s.Undo = s.Undo[:len(s.Undo)-1]
		s.undoNext(now, mark)
	}
	return decision{state: &s, mark: mark}
}
