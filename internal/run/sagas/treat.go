package sagas

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// rules makes the decisions for one instance. Its methods, here and in decide.go,
// use no I/O, clock or randomness, and never change a state that they are given.
type rules struct {
	service, saga string
	// id is the instance's key in its escaped form.
	id               string
	earlyWait        time.Duration
	version, maxData int
}

// input is all that the rules know of a message.
type input struct {
	kind     Kind
	envelope *envelope.Envelope
	body     []byte
	// report is the body of a PartReport message.
	report envelope.PartReport
	// key is set for a starter, and alias for a message that is still looking for one.
	key, alias string
	// run is set for a message that is for one run of the instance only.
	run    string
	sentAt time.Time
	// waited is how long the message has already waited for a run to start.
	waited time.Duration
	// isStarterHeld means that its starter may be waiting for a limit.
	isStarterHeld bool
	// canWait is false for a direct call, which has no queue to wait in.
	canWait            bool
	hasHook, isExpired bool
	// isPastRetention means that the mark of an earlier copy may be gone.
	isPastRetention bool
}

// treatment is what is done with a message.
type treatment int

const (
	runStep treatment = iota
	// hookNotStarted and hookEnded call the user's OnMissing hook.
	hookNotStarted
	hookEnded
	takeReceipt
	takeStop
	takeReport
	findChildren
	discardExpired
	// ignore is for a message that nobody wants, such as a cancelled timeout.
	ignore
	dropLate
	// refuse is for a command that finds no run and no hook.
	refuse
	awaitStart
	// awaitUndo is for a message of the next run, while the last is compensating.
	awaitUndo
	// refuseToBlockUndo is for a starter that would wait for an undo behind it in its session.
	refuseToBlockUndo
)

// treat says what is done with a message. s is the key's current or last run, or nil.
func (r rules) treat(s *State, in *input) treatment {
	kind, e := in.kind, in.envelope
	isForThisRun := s != nil && (in.run == "" || in.run == s.Run)
	isRunning := isForThisRun && s.Status == Running
	switch {
	case in.isExpired:
		return discardExpired
	case kind == Receipt && isForThisRun && s.awaitsReceipt(e):
		return takeReceipt
	case kind == Stop && isForThisRun && !s.isFinal():
		return takeStop
	case kind == Timeout && isForThisRun && s.awaitsTimeout(e):
		return runStep
	case kind == PartReport && r.partOf(s, in) != nil:
		return takeReport
	case kind == AbortChildren && isForThisRun && s.Forks.Stopping.IsSearching:
		return findChildren
	case kind == Joined && isRunning && s.Forks.joinFor(e) != nil:
		return runStep
	case kind.isOfJoins() || kind == Receipt || kind == Stop || kind == Timeout || kind == ByGroup && !isRunning:
		return ignore
	case kind == Starter && s.isErased() && in.isPastRetention && in.sentAt.Before(s.stoppedAt()):
		return dropLate
	case isRunning || kind == Starter && (s == nil || s.isFinal()):
		return runStep
	case kind == Starter && r.blocksUndo(s, e):
		return refuseToBlockUndo
	case kind == Starter:
		return awaitUndo
	}
	return r.treatMissing(s, in)
}

// treatMissing is treat for a message that finds no running instance.
func (r rules) treatMissing(last *State, in *input) treatment {
	e := in.envelope
	mayBeForNextRun := in.run == "" && (last == nil || in.sentAt.IsZero() || !in.sentAt.Before(last.stoppedAt()))
	if mayBeForNextRun && in.canWait && (in.waited < r.earlyWait || in.isStarterHeld) {
		// The next starter waits for the undos, so the wait for it cannot begin before.
		if last != nil && last.Status == Compensating && !r.blocksUndo(last, e) {
			return awaitUndo
		}
		return awaitStart
	}
	hasEnded, isEvent, isReply := last != nil || in.run != "", e.Topic != "", in.kind == Reply || e.InReplyTo != ""
	switch {
	case in.hasHook && hasEnded:
		return hookEnded
	case in.hasHook:
		return hookNotStarted
	case hasEnded && (isEvent || isReply):
		return dropLate
	case isEvent && in.canWait:
		return ignore
	}
	return refuse
}

// blocksUndo reports whether an undo must pass through the session that the message
// is holding up. The two would then wait for each other for ever.
func (r rules) blocksUndo(s *State, e *envelope.Envelope) bool {
	return e.Session != "" && slices.ContainsFunc(s.Undo, func(undo collect.Send) bool {
		return undo.To == r.service && undo.Envelope.Session == e.Session
	})
}

// sentAt returns when a message was sent, to be compared with the end of a run.
// The sender's clock may be behind, so the queue's is asked too and the later one
// counts: a time that is too late only costs a wait, and one that is too early would
// drop an event. A message from before the retention period keeps its own time. It
// may be a copy of one that a run has handled, and the mark that says so may be gone.
func sentAt(e *envelope.Envelope, enqueuedAt, retainedSince time.Time) time.Time {
	claimed := e.Time
	if e.DueAt.After(claimed) {
		claimed = e.DueAt
	}
	if enqueuedAt.After(claimed) && (claimed.IsZero() || claimed.After(retainedSince)) {
		return enqueuedAt
	}
	return claimed
}

// The reasons for a wait are stored in the message.
const (
	waitForStart = "early"
	waitForUndo  = "compensating"
	// After this one, as after the undos, the wait for a start begins anew.
	waitForStarter = "limited starter"
)

var errCompensating = errors.New("the key's last run is still compensating")

// whyNot returns the outcome of a treatment that commits nothing.
func (r rules) whyNot(how treatment, last *State, in *input) error {
	switch how {
	case awaitStart:
		if in.isStarterHeld {
			return &worker.Wait{Reason: waitForStarter, Cause: r.noRun(last, in), Shortest: time.Second, Longest: time.Minute}
		}
		left := r.earlyWait - in.waited
		return &worker.Wait{Reason: waitForStart, Cause: r.noRun(last, in), Shortest: min(100*time.Millisecond, left), Longest: min(5*time.Second, left)}
	case awaitUndo:
		// The starter must be back before those that wait for it give up.
		const shortest = 200 * time.Millisecond
		longest := min(max(cmp.Or(r.earlyWait/2, time.Minute), shortest), time.Minute)
		return &worker.Wait{Reason: waitForUndo, Cause: errCompensating, Shortest: shortest, Longest: longest}
	case refuseToBlockUndo:
		return storage.Refuse(fmt.Errorf("%w, and an undo needs this message's session: retry it afterwards, and give undos a session of their own, such as the RunID", errCompensating))
	case refuse:
		cause := r.noRun(last, in)
		if in.waited > 0 {
			cause = fmt.Errorf("%w after a wait of %s", cause, r.earlyWait)
		}
		return storage.Refuse(fmt.Errorf("%w; start a run and retry this message, or add saga.OnMissing", cause))
	}
	return nil
}

func (r rules) noRun(last *State, in *input) error {
	problem, what := "has not started", "key"
	if last != nil || in.run != "" {
		problem = "has ended"
	}
	if in.alias != "" {
		what = "alias"
	}
	return fmt.Errorf("the saga %s: no running instance of %s has the %s %.120q", problem, r.saga, what, cmp.Or(in.alias, r.id))
}
