package sagas

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

const (
	// lockPatience is how long a batch polls a busy instance before its messages
	// go back to the queue.
	lockPatience = 2 * time.Second
	// A batch of slow steps commits after batchTime, once it has minBatch.
	batchTime = time.Second
	minBatch  = 8
)

// lead runs batches until the leader's own delivery is done.
func (s *Saga) lead(leader *delivery, ln *line) {
	giveUp, limit := time.Now().Add(lockPatience), maxBatch
	for timesBusy := 0; !leader.done; ln.dismiss() {
		err := cmp.Or(context.Cause(leader.ctx), ln.resume())
		if err == nil && leader.wake != nil && leader.Slot.Stopping() {
			err = receive.ErrStopping // it was waiting, not running, when the stop came
		}
		if err != nil {
			leader.err, leader.done = err, true
			return
		}
		taken := ln.take(limit)
		switch err = s.runBatch(leader, ln, taken); {
		case err == nil:
		case leader.ctx.Err() != nil:
			// That is no reason for the others to fail, and the write may have landed.
			checkMarksFirst(taken)
		case storage.IsRefusal(err) && len(taken) > 1:
			limit = 1 // to find out whose fault it is
		case !errors.Is(err, ledger.ErrBusy):
			fail(taken, err)
		case time.Now().After(giveUp):
			fail(taken, worker.Busy())
		default:
			leader.Slot.Park()
			timesBusy++
			backoff.Sleep(leader.ctx, leader.Backend.Backoff(2*time.Millisecond, 200*time.Millisecond).Pause(timesBusy))
		}
	}
}

func checkMarksFirst(deliveries []*delivery) {
	for _, d := range deliveries {
		d.mayBeHandled = !d.done
	}
}

func fail(deliveries []*delivery, err error) {
	for _, d := range deliveries {
		switch {
		case d.done:
		case storage.IsRefusal(err):
			d.finishUnlessHandled(err)
		default:
			d.err, d.done = err, true
		}
	}
}

// batch is one try at applying some messages to an instance, in one write. It
// does the I/O around the rules.
type batch struct {
	*Saga
	Instance
	rules  rules
	record ledger.Record
	hold   *ledger.Hold
	// loaded is the run that the store holds, if any, and state what the decisions
	// have made of it so far.
	loaded, state *State
	// decided are the deliveries with a decision, which holds only if the commit does.
	decided []*delivery
	// parts are the rows of the parts that the messages concern.
	parts map[place]*partRow
}

// runBatch finishes some or all of the deliveries. It returns nil with none
// finished when they should simply run again.
func (s *Saga) runBatch(leader *delivery, ln *line, deliveries []*delivery) (err error) {
	ctx := leader.ctx
	if deliveries = dropHandled(deliveries); len(deliveries) == 0 {
		return nil
	}
	b := &batch{Saga: s, Instance: leader.instance, rules: s.rulesFor(leader)}
	if err := b.open(leader, deliveries); err != nil {
		return err
	}
	began := time.Now()
	for _, d := range deliveries {
		if !b.hasRoomFor(d) {
			break
		}
		d.decision = b.rules.decide(b.state, &d.input, b.callUser(d))
		if err := b.adoptDecision(d); err != nil {
			d.decision = decision{err: err}
		}
		b.state = cmp.Or(d.decision.state, b.state)
		b.decided, leader.stepTime = append(b.decided, d), time.Since(began)
		if b.hold != nil && b.hold.Context().Err() != nil {
			// Another process may be running steps by now, and these were cut off.
			b.hold.Release(ctx)
			return ledger.ErrBusy
		}
		// One write holds one run, so the next run needs a batch of its own.
		if d.decision.state.isFinal() || d.Slot.Stopping() || len(b.decided) >= minBatch && leader.stepTime > batchTime {
			break
		}
	}
	ln.stepAside()
	committed, err := b.commit(ctx)
	if committed {
		b.finish()
	}
	return err
}

// dropHandled finishes the deliveries that turn out to have a mark, and returns the rest.
func dropHandled(deliveries []*delivery) []*delivery {
	var lookups sync.WaitGroup
	for _, d := range deliveries {
		if d.mayBeHandled {
			lookups.Go(d.checkMark)
		}
	}
	lookups.Wait()
	return slices.DeleteFunc(slices.Clone(deliveries), func(d *delivery) bool { return d.done })
}

// open gets the instance, and locks it if a step is to run. A guess stands only once the
// lock has proved it, so nothing is ever decided on a row that was not the current one.
func (b *batch) open(leader *delivery, deliveries []*delivery) (err error) {
	var g guess
	if !b.Optimistic {
		g = b.recall.take(b.Instance, leader.input.kind == Starter)
	}
	if g.isTrusted && leader.step.Run != nil { // the bus's own steps take no lock
		err := b.openAs(g.record, leader, deliveries)
		if b.hold != nil {
			b.recall.score(g, true)
		}
		if b.hold != nil || err != nil && !errors.Is(err, ledger.ErrBusy) && !storage.IsRefusal(err) {
			return err
		}
	}
	record, err := b.Load(leader.ctx, b.stateKey())
	if err != nil {
		return err
	}
	if g.kind != noGuess {
		b.recall.score(g, g.record.Version == record.Version)
	}
	return b.openAs(record, leader, deliveries)
}

func (b *batch) openAs(record ledger.Record, leader *delivery, deliveries []*delivery) (err error) {
	b.record, b.loaded, b.parts = record, nil, nil
	if err := b.loadState(leader.ctx, deliveries); err != nil {
		return err
	}
	if err := b.loadParts(leader.ctx, deliveries); err != nil {
		return err
	}
	if !b.Optimistic && slices.ContainsFunc(deliveries, func(d *delivery) bool { return b.rules.treat(b.state, &d.input) == runStep }) {
		b.hold, err = b.Lock(leader.ctx, record, leader.LeaseTime)
	}
	return err
}

func (b *batch) loadState(ctx context.Context, deliveries []*delivery) (err error) {
	switch {
	case b.record.IsLocked() && !b.ignoresLock:
		err = ledger.ErrBusy
	case isFinished(b.record):
		b.loaded, err = b.loadFinished(ctx, deliveries)
	case !b.record.IsEmpty():
		b.loaded, err = b.loadUnfinished(ctx)
	}
	b.state = b.loaded
	return err
}

// loadFinished reads the run, which may be large, only if a message needs to know
// when it ended.
func (b *batch) loadFinished(ctx context.Context, deliveries []*delivery) (*State, error) {
	if isErased(b.record) || slices.ContainsFunc(deliveries, func(d *delivery) bool { return d.input.kind != Starter && d.input.run == "" }) {
		// If the blob is missing, housekeeping is halfway through the run.
		if s, err := b.stateOf(ctx, b.record); !errors.Is(err, claimcheck.ErrNotFound) {
			return s, err
		}
	}
	return &State{Run: b.record.Guard, Status: Completed}, nil
}

func (b *batch) loadUnfinished(ctx context.Context) (*State, error) {
	s, err := b.stateOf(ctx, b.record)
	if err != nil {
		return nil, err
	}
	if s.Version > b.Schema.Version {
		return nil, &worker.Wait{Reason: "newer", Cause: errNewerState, Shortest: 500 * time.Millisecond, Longest: 30 * time.Second}
	}
	for i, timeout := range s.Timeouts {
		s.Timeouts[i].Type = cmp.Or(b.TimeoutTypes[timeout.Type], timeout.Type)
	}
	return s, nil
}

// hasRoomFor keeps a batch within one write. A message that lists rows goes first, so
// that it sees all that was decided before it, and one that may change many goes alone.
func (b *batch) hasRoomFor(next *delivery) bool {
	// A message writes its mark, two notes, its part and the copy of that. The run writes its
	// state, two rows of the listing, the parent's row and two expiries.
	const mostForMessage, mostForRun = 5, 6
	if len(b.decided) == 0 {
		return true
	}
	if p := b.rules.partOf(b.state, &next.input); p != nil && b.parts[place{p.Join, p.Index}] == nil {
		return false // the run had no such part when the rows were read
	}
	if next.input.kind == Joined || next.input.kind == AbortChildren || b.decided[0].input.kind == AbortChildren {
		return false
	}
	ops := mostForMessage + mostForRun
	for _, d := range b.decided {
		if m := d.decision.mark; m != nil && (d.Unqueued || m.IsOrdered()) {
			ops += 2
		}
		for _, part := range d.decision.parts {
			if ops++; part.Error != "" {
				ops++
			}
		}
	}
	return ops+len(b.decided) <= persistence.MaxOps
}

// adoptDecision makes a decision's parts those of the batch, and puts its notices among its sends.
func (b *batch) adoptDecision(d *delivery) error {
	if len(d.decision.notices) > 0 {
		c := d.Collector()
		for _, n := range d.decision.notices {
			if err := c.Notify(n.service, n.to, worker.SagaRoute(n.to.Saga), n.messageType, n.body); err != nil {
				return storage.Refuse(err)
			}
		}
		d.decision.mark.Sends = slices.Concat(d.decision.mark.Sends, c.Finish())
	}
	for _, part := range d.decision.parts {
		row := b.parts[place{part.Join, part.Index}]
		row.part, row.isChanged = part, true
	}
	return nil
}

// noteQuestions tells the receive loop whether replies to the instance are on their way.
func (b *batch) noteQuestions(d *delivery) {
	isQuestion := func(s collect.Send) bool {
		return s.Kind == collect.ToService && s.Envelope.InReplyTo == "" && s.Envelope.DueAt.IsZero()
	}
	switch asker, s, m := (receive.Asker{Saga: b.Name, Instance: b.ID}), d.decision.state, d.decision.mark; {
	case s.isFinal():
		d.Awaited.Forget(asker)
	case s != nil && slices.ContainsFunc(m.Sends, isQuestion):
		d.Awaited.Expect(asker)
	}
}

// finish makes the decisions final, once they are committed.
func (b *batch) finish() {
	isNextInOrder := false
	for _, d := range b.decided {
		if d.decision.isLate {
			d.Counters.Late.Add(1)
			d.Report.IsLate = true
			d.Collector().Logger().Info("a message came after its saga had ended", "instance", b.ID)
		}
		if s := d.decision.state; s != nil {
			d.Report.Status, d.Report.Data = string(s.Status), s.Data
		}
		d.Report.IsErased = b.state.isErased() && (d.input.kind != Starter || d.decision.isLate)
		d.IsReported = d.decision.isReported
		b.noteQuestions(d)
		d.mark, d.err, d.notes = d.decision.mark, d.decision.err, d.plannedNotes
		d.done, d.mayBeHandled = d.mark != nil, d.mark == nil
		// Sends in sessions leave from here, one step after the other. All others
		// leave from their deliveries' own goroutines.
		if d.mark != nil && d.mark.IsOrdered() {
			isNextInOrder = d.replay(isNextInOrder) == nil && d.decision.state != nil
		}
	}
	// An earlier delivery may have committed and not sent.
	for _, d := range dropHandled(b.decided) {
		d.done = true
	}
}
