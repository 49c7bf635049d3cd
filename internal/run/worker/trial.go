package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// startTime is how long a suspect counts as having only just started.
	startTime = 2 * time.Second
	// suspectPatience is how long a suspect waits for others before it goes back to its
	// queue. Where a requeue is a copy and an acknowledgement, a bad network would
	// otherwise double suspects faster than they can run.
	suspectPatience = 30 * time.Second
)

var errOtherSuspect = &Wait{Reason: "suspect", Cause: errors.New("another suspect is running"), Shortest: time.Second, Longest: 30 * time.Second}

// trial is one delivery of a suspect, for as long as it runs. The methods of a nil
// trial do nothing.
type trial struct {
	note    crashNote
	process *storage.Process
	// holdsOthers, which the process's mutex guards, means that this trial has set
	// SuspectsMustWait.
	holdsOthers bool
	// startEnds fires when the start time is over.
	startEnds *time.Timer

	// lock guards the rest. It is a channel because it is held during requests, and a
	// synctest clock stands still while anyone waits for a mutex.
	lock chan struct{}
	// stake is the points that a crash in the user's code would earn now, and noted
	// is how many of them are in the store.
	stake, noted int
	isInUserCode bool
}

// beginTrial waits, without a slot, until the suspect's points allow it to run.
func (m *message) beginTrial(ctx context.Context, note crashNote, points int) (*trial, error) {
	t := &trial{note: note, process: m.Backend.Process, lock: make(chan struct{}, 1), stake: 2}
	switch {
	case points >= convictAt:
		t.join(false, false) // its handler does not run any more
	case points < staggerAt:
		t.join(false, false)
		t.stake = 1
	default:
		isIsolated := points >= isolateAt
		if err := m.waitToJoin(ctx, t, isIsolated); err != nil {
			return nil, err
		}
		if err := m.slot.Resume(ctx); err != nil {
			t.end(ctx)
			return nil, err
		}
		m.log().Warn("a message that was running in earlier crashes runs again", "isolated", isIsolated, "points", points, "poisonedAt", convictAt)
		t.startEnds = time.AfterFunc(min(startTime, m.LeaseTime), func() {
			_ = t.update(ctx, func() { t.stake = 1 }) // the next update tries again
			if !isIsolated {
				t.releaseOthers()
			}
		})
	}
	return t, nil
}

func (m *message) waitToJoin(ctx context.Context, t *trial, isIsolated bool) error {
	// With no store, a crash during the wait would count against the message. With no
	// loop, the wait would hold up a host's or a consumer's other messages.
	mayWait := m.Backend.HasStore() && m.slot != nil && m.slot.Park()
	began := time.Now()
	// A process that other messages keep crashing does not live through this pause,
	// and so cannot convict a bystander.
	var quiet time.Duration
	if isIsolated && m.Backend.HasStore() && (m.slot != nil || isHosted(m.Delivery)) {
		quiet = min(startTime, m.LeaseTime)
	}
	for tries := 1; time.Since(began) < quiet || !t.join(true, isIsolated); tries++ {
		if waited := time.Since(began); waited >= quiet && (!mayWait || waited >= suspectPatience) {
			m.log().Info("a message that is suspected of crashing its process waits for another suspect to finish")
			return errOtherSuspect
		}
		if m.slot.Stopping() {
			return receive.ErrStopping
		}
		if !backoff.Sleep(ctx, m.Backend.Backoff(2*time.Millisecond, 100*time.Millisecond).Pause(tries)) {
			return context.Cause(ctx)
		}
	}
	return nil
}

// join reports whether the suspect may run now. It never blocks, since one process may
// hold several synctest bubbles.
func (t *trial) join(holdsOthers, isIsolated bool) bool {
	p := t.process
	p.Lock()
	defer p.Unlock()
	if holdsOthers && p.SuspectsMustWait || isIsolated && p.Suspects > 0 {
		return false
	}
	p.Suspects++
	t.holdsOthers, p.SuspectsMustWait = holdsOthers, p.SuspectsMustWait || holdsOthers
	return true
}

func (t *trial) releaseOthers() {
	t.process.Lock()
	defer t.process.Unlock()
	if t.holdsOthers {
		t.holdsOthers, t.process.SuspectsMustWait = false, false
	}
}

// update makes a change, and brings the note in line with it.
func (t *trial) update(ctx context.Context, change func()) error {
	t.lock <- struct{}{}
	defer func() { <-t.lock }()
	change()
	wanted := 0
	if t.isInUserCode {
		wanted = t.stake
	}
	if wanted == t.noted {
		return nil
	}
	err := t.note.add(ctx, wanted-t.noted)
	if err == nil {
		t.noted = wanted
	}
	return err
}

func (t *trial) enterUserCode(ctx context.Context) error {
	if t == nil {
		return nil
	}
	return t.update(ctx, func() { t.isInUserCode = true })
}

func (t *trial) leaveUserCode(ctx context.Context) {
	if t != nil {
		_ = t.update(ctx, func() { t.isInUserCode = false }) // the next update tries again
	}
}

func (t *trial) end(ctx context.Context) {
	if t.startEnds != nil {
		t.startEnds.Stop()
	}
	t.leaveUserCode(ctx)
	t.releaseOthers()
	t.process.Lock()
	defer t.process.Unlock()
	t.process.Suspects--
}

// NoteUserCode makes a crash count against the message, from now until Guard or the
// route returns. Guard calls it, and so does a route before it decodes the body, which
// may exhaust the memory. The bus's own waits, commits and sends are no evidence.
func (a *Attempt) NoteUserCode(ctx context.Context) error { return a.trial.enterUserCode(ctx) }

// NoteTransaction is NoteUserCode for a whole transaction of the user's database, until
// end is called. That may be the store's database too, so no note is written meanwhile.
func (a *Attempt) NoteTransaction(ctx context.Context) (end func(), err error) {
	a.isInTransaction = true
	return func() {
		a.isInTransaction = false
		a.trial.leaveUserCode(ctx)
	}, a.NoteUserCode(ctx)
}
