package limits

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

// Ticket is a message's right to start once, and to run until it ends.
type Ticket struct {
	agent *agent
	since instant
	// changed tells a waiting message to look again.
	changed chan struct{}
	lapsed  context.Context
	lapse   context.CancelFunc

	// The gate's mutex guards the rest. isSeated means that it may wait in the process,
	// and isAsked that the store has been read for it.
	isSeated, isAsked bool
	refusal           error
	// notBefore is set once it is granted.
	notBefore           instant
	hasPermit, hasToken bool
	// isRunning is set from Enter to End.
	isRunning, isReleased bool
}

func (t *Ticket) tell() {
	select {
	case t.changed <- struct{}{}:
	default:
	}
}

func (t *Ticket) wait(ctx context.Context, r Request) error {
	var giveUp <-chan time.Time
	for isAside := false; ; {
		select {
		case <-t.changed:
		case <-giveUp:
			return ErrFull
		case <-ctx.Done():
			return context.Cause(ctx)
		}
		t.agent.mu.Lock()
		refusal, notBefore := t.refusal, t.notBefore
		t.agent.mu.Unlock()
		early := time.Until(notBefore.time())
		switch {
		case refusal != nil || notBefore != 0 && early <= 0:
			return refusal
		case notBefore != 0:
			if !isAside {
				r.BeforeWait()
			}
			backoff.Sleep(ctx, early)
			return context.Cause(ctx)
		case isAside:
		case !r.BeforeWait():
			return ErrFull
		case !r.HasNoQueue:
			giveUp = time.After(patience)
		}
		isAside = true
	}
}

// Use returns the context for the handler, which ends if the ticket lapses. It reports
// false if the ticket has lapsed or has been used.
func (t *Ticket) Use(ctx context.Context) (_ context.Context, cancel func(), ok bool) {
	ag := t.agent
	ag.mu.Lock()
	defer ag.mu.Unlock()
	ag.checkLapse(instantOf(time.Now())) // a process that was frozen gets here before its timer
	if !t.hasPermit && ag.limit.Concurrent > 0 || !t.hasToken && ag.limit.Rate > 0 || t.lapsed.Err() != nil {
		return ctx, func() {}, false
	}
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.lapsed, func() { end(errLapsed) })
	return ctx, func() {
		stop()
		end(nil)
	}, true
}

// Enter keeps the ticket until End, even past Release: a handler that was given up on
// still uses what the limit protects.
func (t *Ticket) Enter() {
	t.agent.mu.Lock()
	defer t.agent.mu.Unlock()
	t.isRunning = true
}

// Start counts a start at this moment.
func (t *Ticket) Start() {
	ag := t.agent
	if ag.limit.Rate == 0 {
		return
	}
	ag.mu.Lock()
	defer ag.mu.Unlock()
	ag.recent.starts = append(ag.recent.starts, instantOf(time.Now()))
	if t.hasToken {
		t.hasToken, ag.starting = false, ag.starting-1
	}
	ag.pokeSoon()
}

// End hands the permit to the next message that waits in this process, with no request,
// unless it is to be kept until Release.
func (t *Ticket) End(keepsPermit bool) {
	ag := t.agent
	ag.mu.Lock()
	t.isRunning = false
	isReleased := t.isReleased
	if isReleased || !keepsPermit {
		hadWaiters := len(ag.waiters) > 0
		if t.giveBack(); hadWaiters || isReleased {
			ag.poke()
		}
	}
	ag.mu.Unlock()
	if isReleased {
		ag.leave()
	}
}

// Release gives back what the message still holds.
func (t *Ticket) Release() {
	ag := t.agent
	ag.mu.Lock()
	t.isReleased = true
	isRunning := t.isRunning
	if !isRunning {
		t.giveBack()
	}
	// A refused message has left no trace in the store.
	if t.refusal == nil {
		ag.poke()
	}
	ag.mu.Unlock()
	if !isRunning {
		ag.leave()
	}
}

func (t *Ticket) giveBack() {
	ag, now := t.agent, instantOf(time.Now())
	ag.waiters = slices.DeleteFunc(ag.waiters, func(other *Ticket) bool { return other == t })
	delete(ag.granted, t)
	if t.hasToken {
		ag.starting--
		ag.recent.unused++
	}
	if t.hasPermit {
		ag.running--
		ag.recent.runs = append(ag.recent.runs, max(now.sub(t.notBefore), 0))
	}
	t.hasToken, t.hasPermit = false, false
	if !ag.mustYield {
		ag.serve(now)
	}
}
