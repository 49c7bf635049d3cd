package limits

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// syncLimit bounds a sync, and a call. It outlasts the retries of one request.
	syncLimit = 30 * time.Second
	// afterFailure is the pause before what has failed is tried again.
	afterFailure = time.Second
)

// agent is one allowance in one process, for as long as messages use it. It works in
// syncs: each reads the row, serves all who have asked meanwhile, and writes it once.
type agent struct {
	*Gate
	rows
	limit Limit
	id    string
	poked chan struct{}

	// These belong to the agent's goroutine. record is the row as last seen, and isOurs
	// means that no other process is likely to have changed it.
	record ledger.Record
	isOurs bool
	// unwritten has the changes that a sync has taken, and syncs counts the writes.
	unwritten changes
	syncs     int

	// The gate's mutex guards the rest. users counts those who have entered and not left.
	users int
	// last is closed for the last to leave, who waits for the agent's end.
	last      chan struct{}
	recent    changes
	newcomers []*newcomer
	waiters   []*Ticket
	granted   map[*Ticket]struct{}
	// The store has permits for the running tickets and perhaps more. It has tokens for
	// the starting ones, and the spare tokens, each good from its time on.
	permits, running, starting int
	spareTokens                []instant
	// until is when those lapse, or zero if the store has nothing of this agent.
	until       instant
	lapse, soon *time.Timer
	// mustYield means that another process has the next turn.
	mustYield bool
	isCalling bool
	callAfter instant
}

// changes have happened here and are not yet in the store.
type changes struct {
	starts []instant
	runs   []time.Duration
	// unused counts the tokens that came back with no start.
	unused   int
	arrivals []string
	visits   []*visit
	called   *callResult
	noticed  *notice
}

func (c *changes) takeFrom(more *changes) {
	*c = changes{
		starts: append(c.starts, more.starts...), runs: append(c.runs, more.runs...), unused: c.unused + more.unused,
		arrivals: append(c.arrivals, more.arrivals...), visits: append(c.visits, more.visits...),
		called: cmp.Or(more.called, c.called), noticed: cmp.Or(more.noticed, c.noticed),
	}
	*more = changes{}
}

func (c *changes) isEmpty() bool {
	return len(c.starts)+len(c.runs)+len(c.arrivals) == 0 && c.called == nil && c.noticed == nil
}

func newAgent(g *Gate, a Allowance, l Limit) *agent {
	return &agent{
		Gate: g, rows: rowsOf(g.Backend, g.Service, a), limit: l, id: g.Backend.NewID(),
		poked: make(chan struct{}, 1), granted: map[*Ticket]struct{}{},
	}
}

// syncID names what a sync begins. It is the same when the sync's write is repeated.
func (ag *agent) syncID() string { return ag.id + "." + strconv.Itoa(ag.syncs) }

func (ag *agent) poke() {
	select {
	case ag.poked <- struct{}{}:
	default:
	}
}

// forgetPoke is for a caller that is about to see all that a poke stands for.
func (ag *agent) forgetPoke() {
	select {
	case <-ag.poked:
	default:
	}
}

// yield makes a simulation repeatable. An agent runs beside the messages that wake it and
// that it wakes, and what it does next depends on how far they have come.
func (ag *agent) yield(ctx context.Context, before string) {
	if s := ag.Backend.Simulator; s != nil {
		s.Yield(ctx, string(ag.allowance)+" "+before)
	}
}

// pokeSoon lets a start share its write with others, or with its handler's end. The odd
// nanosecond keeps it from racing a handler that sleeps for a round time in a simulation.
func (ag *agent) pokeSoon() {
	if ag.soon == nil {
		ag.soon = time.AfterFunc(min(ag.limit.Per/8, 100*time.Millisecond)+time.Nanosecond, ag.poke)
	}
}

// leave makes the last user wait until the store is up to date, so that nothing is left
// to do when a process stops or a host freezes it.
func (ag *agent) leave() {
	ag.mu.Lock()
	if ag.users--; ag.users > 0 {
		ag.mu.Unlock()
		return
	}
	last := make(chan struct{})
	ag.last = last
	ag.poke()
	ag.mu.Unlock()
	<-last
}

func (ag *agent) dismissLast() {
	if ag.last != nil {
		close(ag.last)
		ag.last = nil
	}
}

func (ag *agent) run(ctx context.Context) {
	var wake <-chan time.Time
	for hasFailed := false; ; {
		select {
		case <-ag.poked:
		case <-wake:
		}
		ag.yield(ctx, "sync")
		ag.forgetPoke()
		if ag.end(hasFailed) {
			return
		}
		next, err := ag.sync(ctx)
		if hasFailed = err != nil; hasFailed {
			next = ag.fail(err)
		}
		ag.yield(ctx, "sync")
		if ag.end(hasFailed) {
			return
		}
		if wake = nil; next != 0 {
			wake = time.After(time.Until(next.time()) + 2*time.Nanosecond)
		}
	}
}

// end removes an agent that has nothing left to do. After a failure, what it has in the
// store is left to lapse.
func (ag *agent) end(hasFailed bool) bool {
	ag.mu.Lock()
	defer ag.mu.Unlock()
	isStored := ag.until == 0 && ag.recent.isEmpty() && ag.unwritten.isEmpty()
	if ag.users > 0 || ag.isCalling && ag.recent.called == nil && ag.unwritten.called == nil || !isStored && !hasFailed {
		return false
	}
	ag.holdUntil(0)
	ag.stopSoon()
	delete(ag.agents, ag.allowance)
	ag.dismissLast()
	return true
}

func (ag *agent) stopSoon() {
	if ag.soon != nil {
		ag.soon.Stop()
		ag.soon = nil
	}
}

// sync returns when the next is due, or zero if only a change here calls for one.
func (ag *agent) sync(ctx context.Context) (next instant, err error) {
	limited, cancel := context.WithTimeout(ctx, syncLimit)
	defer cancel()
	var p *plan
	for isFresh, conflicts := false, 0; ; {
		if isFresh = !ag.isOurs; isFresh {
			if ag.record, err = ag.shard.Load(limited, ag.stateKey()); err != nil {
				return 0, err
			}
		}
		ag.isOurs = false
		if p, err = ag.plan(); err != nil {
			return 0, err
		}
		if len(p.ops) == 0 && !isFresh {
			continue // only a write would have shown that the row is still as it was
		}
		if err = ag.store(limited, p); !storage.IsConflict(err) {
			break
		}
		if conflicts++; conflicts > 1 {
			time.Sleep(ag.Backend.Backoff(time.Millisecond, 20*time.Millisecond).Pause(conflicts - 1))
		}
	}
	if err != nil {
		return 0, err
	}
	visits := ag.apply(ctx, p)
	if p.notice != nil {
		ag.yield(ctx, "notice")
		err = ag.sendNotice(limited, p.notice)
	}
	for _, n := range p.newcomers {
		n.done <- err
	}
	for _, v := range visits {
		v.done <- err
	}
	return p.next, nil
}

func (ag *agent) store(ctx context.Context, p *plan) error {
	if len(p.ops) == 0 {
		return nil
	}
	version, err := ag.write(ctx, p.ops)
	if err == nil {
		ag.record, ag.isOurs = p.record, p.isAlone
		ag.record.Version = version
		ag.syncs++
		return nil
	}
	unsure := slices.DeleteFunc(slices.Clone(p.newcomers), func(n *newcomer) bool { return n.isStored })
	if !storage.IsConflict(err) || len(unsure) == 0 {
		return err
	}
	// The conflict may be with this very write. Its messages may be called at any moment,
	// and must not be stored a second time after that.
	last, loadErr := ag.shard.Tolerant().Load(ctx, unsure[len(unsure)-1].row.Key)
	for _, n := range unsure {
		n.isStored = last.Exists()
	}
	return cmp.Or(loadErr, err)
}

// apply makes a stored plan take effect here.
func (ag *agent) apply(ctx context.Context, p *plan) []*visit {
	ag.mu.Lock()
	defer ag.mu.Unlock()
	visits, now := ag.unwritten.visits, instantOf(time.Now())
	ag.isCalling, ag.unwritten = p.mine.IsCalling, changes{}
	if ag.newcomers = ag.newcomers[len(p.newcomers):]; len(ag.newcomers) > 0 {
		ag.poke()
	}
	ag.holdUntil(p.mine.Until)
	ag.permits, ag.spareTokens = p.mine.Permits, append(ag.spareTokens, p.newTokens...)
	ag.refuse(p.refused, ErrFull)
	for _, t := range p.seated {
		t.isSeated = true
	}
	ag.serve(now)
	for _, t := range p.seated {
		if !t.isAsked {
			t.isAsked = true
			t.tell()
		}
	}
	if p.call != nil {
		go ag.callFromLine(ctx, *p.call)
	}
	return visits
}

// fail passes a sync's error to all who wait for it, and returns when to try again.
func (ag *agent) fail(err error) instant {
	if storage.IsRefusal(err) {
		err = errors.New(err.Error()) // a damaged row is no fault of any message
	}
	ag.mu.Lock()
	defer ag.mu.Unlock()
	ag.unwritten.takeFrom(&ag.recent)
	ag.refuse(slices.Clone(ag.waiters), err)
	for _, n := range ag.newcomers {
		n.done <- err
	}
	for _, v := range ag.unwritten.visits {
		v.done <- err
	}
	ag.newcomers, ag.unwritten.visits = nil, nil
	return instantOf(time.Now()).add(min(afterFailure, ag.Lease/10))
}

func (ag *agent) refuse(tickets []*Ticket, why error) {
	for _, t := range tickets {
		t.refusal = why
		t.tell()
	}
	ag.waiters = slices.DeleteFunc(ag.waiters, func(t *Ticket) bool { return t.refusal != nil })
}

// serve grants tickets out of what the store has for this agent.
func (ag *agent) serve(now instant) {
	hasCap, hasRate := ag.limit.Concurrent > 0, ag.limit.Rate > 0
	for len(ag.waiters) > 0 && now < ag.until && (!hasCap || ag.running < ag.permits) && (!hasRate || len(ag.spareTokens) > 0) {
		i := slices.IndexFunc(ag.waiters, func(t *Ticket) bool { return t.isSeated })
		if i < 0 {
			return
		}
		t := ag.waiters[i]
		ag.waiters, ag.granted[t] = slices.Delete(ag.waiters, i, i+1), struct{}{}
		t.notBefore, t.hasPermit, t.hasToken = now, hasCap, hasRate
		if hasCap {
			ag.running++
		}
		if hasRate {
			t.notBefore, ag.spareTokens = max(now, ag.spareTokens[0]), ag.spareTokens[1:]
			ag.starting++
		}
		t.tell()
	}
}

func (ag *agent) holdUntil(until instant) {
	if until == ag.until {
		return
	}
	if ag.lapse != nil {
		ag.lapse.Stop()
	}
	if ag.until = until; until != 0 {
		// The nanosecond keeps it from racing a handler that ends just then in a simulation.
		ag.lapse = time.AfterFunc(time.Until(until.time())-time.Nanosecond, func() {
			ag.mu.Lock()
			defer ag.mu.Unlock()
			ag.checkLapse(until)
		})
	}
}

// checkLapse gives up all that this agent holds, if others may have taken it by now.
func (ag *agent) checkLapse(now instant) {
	if ag.until == 0 || now < ag.until {
		return
	}
	ag.holdUntil(0)
	ag.permits, ag.spareTokens = 0, nil
	for t := range ag.granted {
		if t.hasPermit || t.hasToken {
			t.lapse()
		}
	}
}
