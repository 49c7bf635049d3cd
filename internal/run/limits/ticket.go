package limits

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

// Ticket is a message's right to start once, and to run until it ends.
type Ticket struct {
	keeper *keeper
	since  instant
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
		t.keeper.mu.Lock()
		refusal, notBefore := t.refusal, t.notBefore
		t.keeper.mu.Unlock()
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
	k := t.keeper
	k.mu.Lock()
	defer k.mu.Unlock()
	k.checkLapse(instantOf(time.Now())) // a process that was frozen gets here before its timer
	if !t.hasPermit && k.limit.Concurrent > 0 || !t.hasToken && k.limit.Rate > 0 || t.lapsed.Err() != nil {
		return ctx, func() {}, false
	}
	ctx, end := context.WithCancelCause(ctx)
	stop := context.AfterFunc(t.lapsed, func() { end(ErrLapsed) })
	return ctx, func() {
		stop()
		end(nil)
	}, true
}

// Enter keeps the ticket until End, even past Release: a handler that was given up on
// still uses what the limit protects.
func (t *Ticket) Enter() {
	t.keeper.mu.Lock()
	defer t.keeper.mu.Unlock()
	t.isRunning = true
}

// Start counts a start at this moment.
func (t *Ticket) Start() {
	k := t.keeper
	if k.limit.Rate == 0 {
		return
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.news.starts = append(k.news.starts, instantOf(time.Now()))
	if t.hasToken {
		t.hasToken, k.starting = false, k.starting-1
	}
	k.pokeSoon()
}

// End hands the permit to the next message that waits in this process, with no request,
// unless it is to be kept until Release.
func (t *Ticket) End(keepsPermit bool) {
	k := t.keeper
	k.mu.Lock()
	t.isRunning = false
	isReleased := t.isReleased
	if isReleased || !keepsPermit {
		hadWaiters := len(k.waiters) > 0
		if t.giveBack(); hadWaiters || isReleased {
			k.poke()
		}
	}
	k.mu.Unlock()
	if isReleased {
		k.leave()
	}
}

// Release gives back what the message still holds.
func (t *Ticket) Release() {
	k := t.keeper
	k.mu.Lock()
	t.isReleased = true
	isRunning := t.isRunning
	if !isRunning {
		t.giveBack()
	}
	// A refused message has left no trace in the store.
	if t.refusal == nil {
		k.poke()
	}
	k.mu.Unlock()
	if !isRunning {
		k.leave()
	}
}

func (t *Ticket) giveBack() {
	k, now := t.keeper, instantOf(time.Now())
	k.waiters = slices.DeleteFunc(k.waiters, func(other *Ticket) bool { return other == t })
	delete(k.granted, t)
	if t.hasToken {
		k.starting--
		k.news.unused++
	}
	if t.hasPermit {
		k.running--
		k.news.runs = append(k.news.runs, max(now.sub(t.notBefore), 0))
	}
	t.hasToken, t.hasPermit = false, false
	if !k.mustYield {
		k.serve(now)
	}
}
