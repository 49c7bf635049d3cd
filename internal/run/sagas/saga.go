// Package sagas runs saga steps. What a message does to an instance is decided by
// pure functions (treat.go, decide.go, join.go, family.go), and the rest is the I/O around them. A message
// finds its instance (find.go, group.go), lines up behind others for it (line.go,
// slot.go), runs in a batch (batch.go, recall.go) and is committed (commit.go). Then its mark, the
// outbox record that says it was handled, is replayed (order.go).
package sagas

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Kind says how a step's message finds its instance.
type Kind int

// The kinds of step.
const (
	Starter Kind = iota
	ByKey
	ByAlias
	ByGroup
	Reply
	Timeout
	// Receipt is the built-in step that moves compensation on.
	Receipt
	// Stop is the built-in step that aborts or terminates a run from outside.
	Stop
	// Joined is a join's step. PartReport and AbortChildren are the built-in steps of joins.
	Joined
	PartReport
	AbortChildren
)

// Step is a step with its message and data types erased.
type Step struct {
	Kind   Kind
	Decode func(e *envelope.Envelope, body []byte) (msg any, err error)
	Key    func(ctx context.Context, meta bus.Metadata, msg any) (string, error)
	// KeyMayChange makes the first answer of Key hold for later deliveries.
	KeyMayChange bool
	Run          func(ctx context.Context, b *bus.Bus, data []byte, msg any) (newData []byte, err error)
	// Missing, if set, takes the messages that find no running instance.
	Missing func(ctx context.Context, b *bus.Bus, msg any, hasEnded bool) error
	// Joined makes the message of a join's step, which has no Decode.
	Joined func(j Join, failed []Part) (msg any)
}

// Saga is one saga type of one service.
type Saga struct {
	Name       string
	Optimistic bool
	EarlyWait  time.Duration
	Schema     Schema
	// TimeoutTypes maps each wire name of a timeout, old ones too, to its
	// current one.
	TimeoutTypes map[string]string
	// Joins has the names of the joins that have a step.
	Joins map[string]bool
	// StarterLimits are those that can hold up a message that starts a run.
	StarterLimits []limits.Limit
	// OpenData reports why data of the current version does not fit the saga's type.
	OpenData func(data []byte) error

	lines  lines
	recall recall
	// ignoresLock is for an operator, who may be ending a run whose step hangs.
	ignoresLock bool
}

// RouteName is the name of all the saga's routes.
func (s *Saga) RouteName() string { return worker.SagaRoute(s.Name) }

func (s *Saga) rulesFor(d *delivery) rules {
	return rules{service: d.Service, saga: s.Name, id: d.instance.ID, earlyWait: s.EarlyWait, version: s.Schema.Version, maxData: d.Backend.MaxBody}
}

// delivery is one message on its way through a step.
type delivery struct {
	*worker.Attempt
	ctx  context.Context
	step *Step
	// msg is decoded and has not been given to a step yet, or nil.
	msg      any
	instance Instance
	input    input

	// decision and plannedNotes are those of the current batch, not yet committed.
	decision     decision
	plannedNotes []persistence.Op
	// The outcome is a committed mark to replay, or else err.
	mark *outbox.Record
	err  error
	// notes are the rows to delete after the replay.
	notes []persistence.Op
	// mayBeHandled has the mark looked up before the step runs.
	mayBeHandled bool
	done         bool

	// wake is closed when a delivery that waits in a line is done, or is to lead.
	wake chan struct{}
	// inBatch, which the lines' mutex guards, means that a leader has the delivery.
	inBatch bool
	// stepTime is how long the steps of the last batch that it led took.
	stepTime time.Duration
}

// Route returns the Run of a step's route.
func (s *Saga) Route(step *Step) func(context.Context, *worker.Attempt) error {
	return func(ctx context.Context, a *worker.Attempt) error {
		d := &delivery{Attempt: a, ctx: ctx, step: step, input: input{
			kind: step.Kind, envelope: a.In.Envelope, body: a.In.Body,
			sentAt: sentAt(a.In.Envelope, a.In.EnqueuedAt, time.Now().Add(-a.Backend.Retention)),
			waited: a.Waiting.For(waitForStart), canWait: !a.Unqueued,
			hasHook: step.Missing != nil, isExpired: a.Mode == worker.Discard,
		}}
		d.input.isPastRetention = !d.input.sentAt.IsZero() && time.Since(d.input.sentAt) > a.Backend.Retention
		if err := s.lookForStarter(d); err != nil {
			return err
		}
		if err := s.find(d); err != nil {
			if errors.Is(err, errNoInstance) {
				return nil
			}
			return err
		}
		if step.Kind == PartReport {
			var err error
			if d.input.report, err = readReport(a.In.Body); err != nil {
				return storage.Refuse(err)
			}
		}
		a.Report.Saga, a.Report.Instance = s.Name, d.instance.ID
		if a.Mode != worker.Recover && d.isLikelyHandled() {
			d.checkMark()
		}
		switch {
		case d.done:
		case a.Mode == worker.Recover:
			d.finishUnlessHandled(worker.ErrNotRun)
		default:
			s.lines.run(s, d)
		}
		a.StepAside()
		if step.Kind == Starter && (a.Report.IsDuplicate || a.Mode == worker.Recover) {
			if err := d.removeBareLock(); err != nil && d.mark != nil && !a.Unqueued {
				return err
			}
		}
		err := d.replay(false)
		if a.Report.IsDuplicate && !a.Unqueued && worker.WillReplay(err) {
			due := cmp.Or(sentAt(a.In.Envelope, time.Time{}, time.Time{}), a.In.EnqueuedAt, time.Now())
			_ = housekeeping.KeepMarks(ctx, a.Backend, a.Service, due) // the next delivery tries again
		}
		return err
	}
}

// lookForStarter is for a message that has waited in vain for its run. Its starter may be
// any message that waits for a starter's limit, and was due before that wait was over.
func (s *Saga) lookForStarter(d *delivery) error {
	hasWaited := d.input.waited > 0 && d.input.waited >= s.EarlyWait || d.Waiting.Reason == waitForStarter
	if !hasWaited || len(s.StarterLimits) == 0 || d.Mode != worker.Run {
		return nil
	}
	// The queue's time may be that of the last requeue, and so would never be passed.
	sent := cmp.Or(sentAt(d.In.Envelope, time.Time{}, time.Time{}), d.input.sentAt, time.Now())
	oldest, err := d.Gate.OldestWaiting(d.ctx, s.StarterLimits)
	d.input.isStarterHeld = !oldest.IsZero() && !oldest.After(sent.Add(s.EarlyWait))
	return err
}

// isLikelyHandled says when to read the mark first; the commit finds it in any
// case. An old message must not wait for its turn, since its mark may go soon.
func (d *delivery) isLikelyHandled() bool {
	e := d.In.Envelope
	isOld := !e.Time.IsZero() && min(time.Since(e.Time), time.Since(e.DueAt)) > d.Backend.Retention/2
	return d.Interrupted || e.Progress.Retried || isOld
}

// message returns a copy of the message that no step has seen.
func (d *delivery) message() (msg any, err error) {
	if msg, d.msg = d.msg, nil; msg != nil {
		return msg, nil
	}
	if err := d.NoteUserCode(d.ctx); err != nil {
		return nil, err
	}
	return d.step.Decode(d.In.Envelope, d.In.Body)
}

func (d *delivery) markKey() string { return d.instance.markKey(d.In.Envelope) }

// checkMark finishes the delivery if an earlier delivery of its message committed.
func (d *delivery) checkMark() {
	d.mayBeHandled = false
	m, err := outbox.Load(d.ctx, d.instance.Shard, d.markKey())
	if err != nil {
		d.err, d.done = err, true
	} else if m != nil {
		d.NoteDuplicate()
		d.Report.IsErased = m.Erased
		d.mark, d.err, d.done = m, nil, true
	}
}

// removeBareLock is for a starter that commits nothing. An earlier delivery may have died
// while it locked a key with no run, and no other message might ever come for that row.
func (d *delivery) removeBareLock() error {
	record, err := d.instance.Load(d.ctx, d.instance.stateKey())
	switch {
	case err != nil || !record.Exists() || !record.IsEmpty():
		return err
	case record.IsLocked():
		return worker.Busy()
	}
	if _, err = d.instance.Write(d.ctx, record.Delete()); storage.IsConflict(err) {
		return nil
	}
	return err
}

// finishUnlessHandled gives an outcome that writes no mark. An earlier delivery
// may have committed and not sent, and then that is the outcome.
func (d *delivery) finishUnlessHandled(err error) {
	d.err, d.done = err, true
	d.checkMark()
}

// replay carries out the mark, if there is one, and returns the delivery's outcome.
// isNextInOrder means that the session sends of all earlier steps are known to have left.
func (d *delivery) replay(isNextInOrder bool) error {
	mark := d.mark
	if mark == nil || d.IsOfAnotherPart(mark) {
		return d.err
	}
	if d.mark = nil; mark.IsOrdered() && !isNextInOrder {
		if d.err = d.sendEarlierSteps(); d.err != nil {
			return d.err
		}
	}
	if d.err = d.Replay(d.ctx, mark); d.err == nil {
		d.removeNotes()
	}
	return d.err
}
