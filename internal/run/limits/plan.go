package limits

import (
	"cmp"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
)

const (
	// lead is how far ahead a token is taken, so that no start waits for the store.
	lead = 250 * time.Millisecond
	// flushAbove is the Per above which starts are flushed to disk. A shorter window has
	// passed before a machine is back from a power cut.
	flushAbove = 10 * time.Second
)

// plan is what a sync has decided. It holds only if its write succeeds.
type plan struct {
	record ledger.Record
	ops    []persistence.Op
	// isAlone means that no other process holds anything.
	isAlone bool

	mine            holder
	newTokens       []instant
	seated, refused []*Ticket
	newcomers       []*newcomer
	call            *callOrder
	notice          *notice
	// next is when the next sync is due, or zero.
	next instant
}

// plan decides a sync, given the row as the agent last saw it.
func (ag *agent) plan() (*plan, error) {
	s, err := decodeState(ag.record)
	if err != nil {
		return nil, err
	}
	p, was := &plan{}, s.summary()
	now := ag.decide(p, s)
	p.record, p.ops = ag.encode(ag.record, s, was, now)
	lineOps := ag.lineOps(p)
	for i := range p.ops {
		p.ops[i].Volatile = ag.limit.Per <= flushAbove
	}
	p.ops = append(p.ops, lineOps...)
	return p, nil
}

func (ag *agent) decide(p *plan, s *state) (now instant) {
	ag.mu.Lock()
	defer ag.mu.Unlock()
	now = instantOf(time.Now())
	ag.forgetPoke()
	ag.stopSoon()
	ag.unwritten.takeFrom(&ag.recent)
	before, isListed := s.Holders[ag.id]
	if ag.checkLapse(now); !isListed {
		ag.checkLapse(ag.until)
	}
	// The last write may have been stored although it seemed to fail.
	delete(s.Holders, ag.id)
	delete(s.Calls, ag.syncID())
	ag.noteChanges(s, now)
	ag.updateLine(p, s)
	s.forgetPast(now)
	p.isAlone = len(s.Holders) == 0

	others := s.total(now)
	ag.seat(p, s, now)
	mine := ag.share(p, s, others, now)
	mine.IsCalling = ag.isCalling && ag.unwritten.called == nil
	s.Holders[ag.id] = holder{holding: mine, At: now}
	if p.call = ag.orderCall(s, now); p.call != nil {
		mine.IsCalling = true
	}
	ag.enlist(p, s, before, mine, now)
	ag.watchLine(p, s, now)
	return now
}

func (ag *agent) noteChanges(s *state, now instant) {
	for _, at := range ag.unwritten.starts {
		s.noteStart(ag.limit, at)
	}
	for _, took := range ag.unwritten.runs {
		s.noteRun(took, now)
	}
	for _, callID := range ag.unwritten.arrivals {
		s.noteArrivals(callID, 1)
	}
	if ag.unwritten.unused > 0 && s.Paced > now {
		s.Paced = s.Paced.add(-time.Duration(ag.unwritten.unused) * ag.limit.gap())
	}
}

// gap spreads the starts of messages that had to wait. In a burst each window, any
// delay on the way to a provider would make two bursts overlap there.
func (l Limit) gap() time.Duration { return min(l.Per, time.Second) / time.Duration(l.Rate) }

// seat decides which of the new messages wait in this process.
func (ag *agent) seat(p *plan, s *state, now instant) {
	if ag.running+s.total(now).Permits == 0 && ag.limit.Concurrent > 0 && len(ag.waiters) > 0 {
		s.Moved = now
	}
	mine := holding{Permits: ag.running, Tokens: ag.starting}
	for _, t := range ag.waiters {
		if t.isSeated {
			mine.Waiting++
		}
	}
	s.Holders[ag.id] = holder{holding: mine, At: now}
	seats := s.seats(ag.limit, ag.extra(ag.allowance), now)
	delete(s.Holders, ag.id)
	for _, t := range ag.waiters {
		if !t.isSeated {
			if seats--; seats < 0 {
				p.refused = append(p.refused, t)
				continue
			}
		}
		p.seated = append(p.seated, t)
	}
}

// share takes permits and tokens for the seated messages. What it gives up is gone here
// at once, and what it takes arrives with the write.
func (ag *agent) share(p *plan, s *state, others holding, now instant) (mine holding) {
	l, owed := ag.limit, 0
	starts, tokens := len(p.seated), len(p.seated)
	if starts > 0 {
		owed = s.owed(p.seated[0].since, now)
	}
	if l.Concurrent > 0 {
		starts = max(min(starts, l.Concurrent-others.Permits-owed-ag.running), 0)
		// A token for each running handler lets the next one follow with no request.
		tokens = min(tokens, starts+ag.running)
	}
	if l.Rate > 0 {
		ag.spareTokens = ag.spareTokens[:min(len(ag.spareTokens), tokens)]
		ag.takeTokens(p, s, tokens-len(ag.spareTokens), others.Tokens+owed, now)
		spare := len(ag.spareTokens) + len(p.newTokens)
		starts, mine.Tokens = min(starts, spare), ag.starting+spare
	}
	if l.Concurrent > 0 {
		mine.Permits = ag.running + starts
	}
	ag.permits, ag.mustYield = min(ag.permits, mine.Permits), owed > 0
	if mine.Waiting = len(p.seated) - starts; mine.Waiting > 0 {
		mine.Since = p.seated[starts].since
		if p.next == 0 && others.Permits+others.Tokens+owed > 0 {
			p.next = now.add(s.pollPause(l, now))
		}
	}
	return mine
}

func (ag *agent) takeTokens(p *plan, s *state, wanted, heldByOthers int, now instant) {
	for range wanted {
		at, isKnown := s.nextToken(ag.limit, heldByOthers+ag.starting+len(ag.spareTokens)+len(p.newTokens), now)
		if !isKnown {
			return
		}
		if at = max(at, s.Paced); at > now.add(lead) {
			p.next = at.add(-lead / 2)
			return
		}
		if p.newTokens = append(p.newTokens, at); at > now {
			s.Paced = at.add(ag.limit.gap())
		}
	}
}

// pollPause is the time between two looks at what other processes hold.
func (s *state) pollPause(l Limit, now instant) time.Duration {
	pause := min(l.Per/4, lead)
	if l.Concurrent > 0 {
		pause = max(s.RunTime, now.sub(s.Moved)) / 5
	}
	return min(max(pause, 10*time.Millisecond), time.Second)
}

// enlist puts what this agent holds into the state, and renews it when that is due.
func (ag *agent) enlist(p *plan, s *state, before holder, mine holding, now instant) {
	if delete(s.Holders, ag.id); mine == (holding{}) {
		return
	}
	renewAfter := ag.Lease / 3
	if mine.Waiting > 0 {
		renewAfter = min(renewAfter, patience/2)
	}
	if p.mine = before; mine != before.holding || now >= before.At.add(renewAfter) {
		p.mine = holder{holding: mine, At: now, Until: now.add(ag.Lease), Window: ag.limit.window()}
	}
	s.Holders[ag.id], p.next = p.mine, p.next.orEarlier(p.mine.At.add(renewAfter))
}

// lineOps are the writes of the messages that join the line, and of those that have left.
func (ag *agent) lineOps(p *plan) (ops []persistence.Op) {
	for _, n := range slices.DeleteFunc(slices.Clone(p.newcomers), func(n *newcomer) bool { return n.isStored }) {
		ops = append(ops, n.row.Save())
	}
	for _, key := range cmp.Or(ag.unwritten.called, &callResult{}).sent {
		ops = append(ops, ledger.Record{Key: key}.Delete())
	}
	return ops
}
