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
	// roundLimit bounds a round, and a call. It outlasts the retries of one request.
	roundLimit = 30 * time.Second
	// afterFailure is the pause before what has failed is tried again.
	afterFailure = time.Second
)

// keeper is one allowance in one process, for as long as messages use it. It works in
// rounds: each reads the row, serves all who have asked meanwhile, and writes it once.
type keeper struct {
	*Gate
	rows
	limit Limit
	id    string
	poked chan struct{}

	// These belong to the keeper's goroutine. record is the row as last seen, and isOurs
	// means that no other process is likely to have changed it.
	record ledger.Record
	isOurs bool
	// unwritten is the news that a round has taken, and rounds counts the writes.
	unwritten news
	rounds    int

	// The gate's mutex guards the rest. users counts those who have entered and not left.
	users int
	// last is closed for the last to leave, who waits for the keeper's end.
	last    chan struct{}
	news    news
	joins   []*join
	waiters []*Ticket
	granted map[*Ticket]struct{}
	// The store has permits for the running tickets and perhaps more. It has tokens for
	// the starting ones, and the spare tokens, each good from its time on.
	permits, running, starting int
	spareTokens                []instant
	// until is when those lapse, or zero if the store has nothing of this keeper.
	until       instant
	lapse, soon *time.Timer
	// mustYield means that another process has the next turn.
	mustYield bool
	isCalling bool
	callAfter instant
}

// news is what has happened here and is not yet in the store.
type news struct {
	starts []instant
	runs   []time.Duration
	// unused counts the tokens that came back with no start.
	unused   int
	arrivals []string
	visits   []*visit
	called   *callResult
	noticed  *notice
}

func (n *news) takeFrom(more *news) {
	*n = news{
		starts: append(n.starts, more.starts...), runs: append(n.runs, more.runs...), unused: n.unused + more.unused,
		arrivals: append(n.arrivals, more.arrivals...), visits: append(n.visits, more.visits...),
		called: cmp.Or(more.called, n.called), noticed: cmp.Or(more.noticed, n.noticed),
	}
	*more = news{}
}

func (n *news) isEmpty() bool {
	return len(n.starts)+len(n.runs)+len(n.arrivals) == 0 && n.called == nil && n.noticed == nil
}

func newKeeper(g *Gate, a Allowance, l Limit) *keeper {
	return &keeper{
		Gate: g, rows: rowsOf(g.Backend, g.Service, a), limit: l, id: g.Backend.NewID(),
		poked: make(chan struct{}, 1), granted: map[*Ticket]struct{}{},
	}
}

// roundID names what a round begins. It is the same when the round's write is repeated.
func (k *keeper) roundID() string { return k.id + "." + strconv.Itoa(k.rounds) }

func (k *keeper) poke() {
	select {
	case k.poked <- struct{}{}:
	default:
	}
}

// forgetPoke is for a caller that is about to see all that a poke stands for.
func (k *keeper) forgetPoke() {
	select {
	case <-k.poked:
	default:
	}
}

// yield makes a simulation repeatable. A keeper runs beside the messages that wake it and
// that it wakes, and what it does next depends on how far they have come.
func (k *keeper) yield(ctx context.Context, before string) {
	if s := k.Backend.Simulator; s != nil {
		s.Yield(ctx, string(k.allowance)+" "+before)
	}
}

// pokeSoon lets a start share its write with others, or with its handler's end. The odd
// nanosecond keeps it from racing a handler that sleeps for a round time in a simulation.
func (k *keeper) pokeSoon() {
	if k.soon == nil {
		k.soon = time.AfterFunc(min(k.limit.Per/8, 100*time.Millisecond)+time.Nanosecond, k.poke)
	}
}

// leave makes the last user wait until the store is up to date, so that nothing is left
// to do when a process stops or a host freezes it.
func (k *keeper) leave() {
	k.mu.Lock()
	if k.users--; k.users > 0 {
		k.mu.Unlock()
		return
	}
	last := make(chan struct{})
	k.last = last
	k.poke()
	k.mu.Unlock()
	<-last
}

func (k *keeper) dismissLast() {
	if k.last != nil {
		close(k.last)
		k.last = nil
	}
}

func (k *keeper) run(ctx context.Context) {
	var wake <-chan time.Time
	for hasFailed := false; ; {
		select {
		case <-k.poked:
		case <-wake:
		}
		k.yield(ctx, "round")
		k.forgetPoke()
		if k.end(hasFailed) {
			return
		}
		next, err := k.round(ctx)
		if hasFailed = err != nil; hasFailed {
			next = k.fail(err)
		}
		k.yield(ctx, "round")
		if k.end(hasFailed) {
			return
		}
		if wake = nil; next != 0 {
			wake = time.After(time.Until(next.time()) + 2*time.Nanosecond)
		}
	}
}

// end removes a keeper that has nothing left to do. After a failure, what it has in the
// store is left to lapse.
func (k *keeper) end(hasFailed bool) bool {
	k.mu.Lock()
	defer k.mu.Unlock()
	isStored := k.until == 0 && k.news.isEmpty() && k.unwritten.isEmpty()
	if k.users > 0 || k.isCalling && k.news.called == nil && k.unwritten.called == nil || !isStored && !hasFailed {
		return false
	}
	k.holdUntil(0)
	k.stopSoon()
	delete(k.keepers, k.allowance)
	k.dismissLast()
	return true
}

func (k *keeper) stopSoon() {
	if k.soon != nil {
		k.soon.Stop()
		k.soon = nil
	}
}

// round returns when the next is due, or zero if only a change here calls for one.
func (k *keeper) round(ctx context.Context) (next instant, err error) {
	limited, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	var p *plan
	for isFresh, conflicts := false, 0; ; {
		if isFresh = !k.isOurs; isFresh {
			if k.record, err = k.shard.Load(limited, k.stateKey()); err != nil {
				return 0, err
			}
		}
		k.isOurs = false
		if p, err = k.plan(); err != nil {
			return 0, err
		}
		if len(p.ops) == 0 && !isFresh {
			continue // only a write would have shown that the row is still as it was
		}
		if err = k.store(limited, p); !storage.IsConflict(err) {
			break
		}
		if conflicts++; conflicts > 1 {
			time.Sleep(k.Backend.Backoff(time.Millisecond, 20*time.Millisecond).Pause(conflicts - 1))
		}
	}
	if err != nil {
		return 0, err
	}
	visits := k.apply(ctx, p)
	if p.notice != nil {
		k.yield(ctx, "notice")
		err = k.sendNotice(limited, p.notice)
	}
	for _, j := range p.joins {
		j.done <- err
	}
	for _, v := range visits {
		v.done <- err
	}
	return p.next, nil
}

func (k *keeper) store(ctx context.Context, p *plan) error {
	if len(p.ops) == 0 {
		return nil
	}
	version, err := k.write(ctx, p.ops)
	if err == nil {
		k.record, k.isOurs = p.record, p.isAlone
		k.record.Version = version
		k.rounds++
		return nil
	}
	unsure := slices.DeleteFunc(slices.Clone(p.joins), func(j *join) bool { return j.isStored })
	if !storage.IsConflict(err) || len(unsure) == 0 {
		return err
	}
	// The conflict may be with this very write. Its messages may be called at any moment,
	// and must not be stored a second time after that.
	last, loadErr := k.shard.Tolerant().Load(ctx, unsure[len(unsure)-1].row.Key)
	for _, j := range unsure {
		j.isStored = last.Exists()
	}
	return cmp.Or(loadErr, err)
}

// apply makes a stored plan take effect here.
func (k *keeper) apply(ctx context.Context, p *plan) []*visit {
	k.mu.Lock()
	defer k.mu.Unlock()
	visits, now := k.unwritten.visits, instantOf(time.Now())
	k.isCalling, k.unwritten = p.mine.IsCalling, news{}
	if k.joins = k.joins[len(p.joins):]; len(k.joins) > 0 {
		k.poke()
	}
	k.holdUntil(p.mine.Until)
	k.permits, k.spareTokens = p.mine.Permits, append(k.spareTokens, p.newTokens...)
	k.refuse(p.refused, ErrFull)
	for _, t := range p.seated {
		t.isSeated = true
	}
	k.serve(now)
	for _, t := range p.seated {
		if !t.isAsked {
			t.isAsked = true
			t.tell()
		}
	}
	if p.call != nil {
		go k.callFromLine(ctx, *p.call)
	}
	return visits
}

// fail passes a round's error to all who wait for it, and returns when to try again.
func (k *keeper) fail(err error) instant {
	if storage.IsRefusal(err) {
		err = errors.New(err.Error()) // a damaged row is no fault of any message
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	k.unwritten.takeFrom(&k.news)
	k.refuse(slices.Clone(k.waiters), err)
	for _, j := range k.joins {
		j.done <- err
	}
	for _, v := range k.unwritten.visits {
		v.done <- err
	}
	k.joins, k.unwritten.visits = nil, nil
	return instantOf(time.Now()).add(min(afterFailure, k.Lease/10))
}

func (k *keeper) refuse(tickets []*Ticket, why error) {
	for _, t := range tickets {
		t.refusal = why
		t.tell()
	}
	k.waiters = slices.DeleteFunc(k.waiters, func(t *Ticket) bool { return t.refusal != nil })
}

// serve grants tickets out of what the store has for this keeper.
func (k *keeper) serve(now instant) {
	hasCap, hasRate := k.limit.Concurrent > 0, k.limit.Rate > 0
	for len(k.waiters) > 0 && now < k.until && (!hasCap || k.running < k.permits) && (!hasRate || len(k.spareTokens) > 0) {
		i := slices.IndexFunc(k.waiters, func(t *Ticket) bool { return t.isSeated })
		if i < 0 {
			return
		}
		t := k.waiters[i]
		k.waiters, k.granted[t] = slices.Delete(k.waiters, i, i+1), struct{}{}
		t.notBefore, t.hasPermit, t.hasToken = now, hasCap, hasRate
		if hasCap {
			k.running++
		}
		if hasRate {
			t.notBefore, k.spareTokens = max(now, k.spareTokens[0]), k.spareTokens[1:]
			k.starting++
		}
		t.tell()
	}
}

func (k *keeper) holdUntil(until instant) {
	if until == k.until {
		return
	}
	if k.lapse != nil {
		k.lapse.Stop()
	}
	if k.until = until; until != 0 {
		// The nanosecond keeps it from racing a handler that ends just then in a simulation.
		k.lapse = time.AfterFunc(time.Until(until.time())-time.Nanosecond, func() {
			k.mu.Lock()
			defer k.mu.Unlock()
			k.checkLapse(until)
		})
	}
}

// checkLapse gives up all that this keeper holds, if others may have taken it by now.
func (k *keeper) checkLapse(now instant) {
	if k.until == 0 || now < k.until {
		return
	}
	k.holdUntil(0)
	k.permits, k.spareTokens = 0, nil
	for t := range k.granted {
		if t.hasPermit || t.hasToken {
			t.lapse()
		}
	}
}
