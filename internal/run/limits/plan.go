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

// plan is what a round has decided. It holds only if its write succeeds.
type plan struct {
	record ledger.Record
	ops    []persistence.Op
	// isAlone means that no other process holds anything.
	isAlone bool

	mine            holder
	newTokens       []instant
	seated, refused []*Ticket
	joins           []*join
	call            *callOrder
	notice          *notice
	// next is when the next round is due, or zero.
	next instant
}

// plan decides a round, given the row as the keeper last saw it.
func (k *keeper) plan() (*plan, error) {
	s, err := decodeState(k.record)
	if err != nil {
		return nil, err
	}
	p, was := &plan{}, s.summary()
	now := k.decide(p, s)
	p.record, p.ops = k.encode(k.record, s, was, now)
	lineOps := k.lineOps(p)
	for i := range p.ops {
		p.ops[i].Volatile = k.limit.Per <= flushAbove
	}
	p.ops = append(p.ops, lineOps...)
	return p, nil
}

func (k *keeper) decide(p *plan, s *state) (now instant) {
	k.mu.Lock()
	defer k.mu.Unlock()
	now = instantOf(time.Now())
	k.forgetPoke()
	k.stopSoon()
	k.unwritten.takeFrom(&k.news)
	before, isListed := s.Holders[k.id]
	if k.checkLapse(now); !isListed {
		k.checkLapse(k.until)
	}
	// The last write may have been stored although it seemed to fail.
	delete(s.Holders, k.id)
	delete(s.Calls, k.roundID())
	k.noteNews(s, now)
	k.updateLine(p, s)
	s.forgetPast(now)
	p.isAlone = len(s.Holders) == 0

	others := s.total(now)
	k.seat(p, s, now)
	mine := k.share(p, s, others, now)
	mine.IsCalling = k.isCalling && k.unwritten.called == nil
	s.Holders[k.id] = holder{holding: mine, At: now}
	if p.call = k.orderCall(s, now); p.call != nil {
		mine.IsCalling = true
	}
	k.enlist(p, s, before, mine, now)
	k.watchLine(p, s, now)
	return now
}

func (k *keeper) noteNews(s *state, now instant) {
	for _, at := range k.unwritten.starts {
		s.noteStart(k.limit, at)
	}
	for _, took := range k.unwritten.runs {
		s.noteRun(took, now)
	}
	for _, callID := range k.unwritten.arrivals {
		s.noteArrivals(callID, 1)
	}
	if k.unwritten.unused > 0 && s.Paced > now {
		s.Paced = s.Paced.add(-time.Duration(k.unwritten.unused) * k.limit.gap())
	}
}

// gap spreads the starts of messages that had to wait. In a burst each window, any
// delay on the way to a provider would make two bursts overlap there.
func (l Limit) gap() time.Duration { return min(l.Per, time.Second) / time.Duration(l.Rate) }

// seat decides which of the new messages wait in this process.
func (k *keeper) seat(p *plan, s *state, now instant) {
	if k.running+s.total(now).Permits == 0 && k.limit.Concurrent > 0 && len(k.waiters) > 0 {
		s.Moved = now
	}
	mine := holding{Permits: k.running, Tokens: k.starting}
	for _, t := range k.waiters {
		if t.isSeated {
			mine.Waiting++
		}
	}
	s.Holders[k.id] = holder{holding: mine, At: now}
	seats := s.seats(k.limit, k.extra(k.allowance), now)
	delete(s.Holders, k.id)
	for _, t := range k.waiters {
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
func (k *keeper) share(p *plan, s *state, others holding, now instant) (mine holding) {
	l, owed := k.limit, 0
	starts, tokens := len(p.seated), len(p.seated)
	if starts > 0 {
		owed = s.owed(p.seated[0].since, now)
	}
	if l.Concurrent > 0 {
		starts = max(min(starts, l.Concurrent-others.Permits-owed-k.running), 0)
		// A token for each running handler lets the next one follow with no request.
		tokens = min(tokens, starts+k.running)
	}
	if l.Rate > 0 {
		k.spareTokens = k.spareTokens[:min(len(k.spareTokens), tokens)]
		k.takeTokens(p, s, tokens-len(k.spareTokens), others.Tokens+owed, now)
		spare := len(k.spareTokens) + len(p.newTokens)
		starts, mine.Tokens = min(starts, spare), k.starting+spare
	}
	if l.Concurrent > 0 {
		mine.Permits = k.running + starts
	}
	k.permits, k.mustYield = min(k.permits, mine.Permits), owed > 0
	if mine.Waiting = len(p.seated) - starts; mine.Waiting > 0 {
		mine.Since = p.seated[starts].since
		if p.next == 0 && others.Permits+others.Tokens+owed > 0 {
			p.next = now.add(s.pollPause(l, now))
		}
	}
	return mine
}

func (k *keeper) takeTokens(p *plan, s *state, wanted, heldByOthers int, now instant) {
	for range wanted {
		at, isKnown := s.nextToken(k.limit, heldByOthers+k.starting+len(k.spareTokens)+len(p.newTokens), now)
		if !isKnown {
			return
		}
		if at = max(at, s.Paced); at > now.add(lead) {
			p.next = at.add(-lead / 2)
			return
		}
		if p.newTokens = append(p.newTokens, at); at > now {
			s.Paced = at.add(k.limit.gap())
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

// enlist puts what this keeper holds into the state, and renews it when that is due.
func (k *keeper) enlist(p *plan, s *state, before holder, mine holding, now instant) {
	if delete(s.Holders, k.id); mine == (holding{}) {
		return
	}
	renewAfter := k.Lease / 3
	if mine.Waiting > 0 {
		renewAfter = min(renewAfter, patience/2)
	}
	if p.mine = before; mine != before.holding || now >= before.At.add(renewAfter) {
		p.mine = holder{holding: mine, At: now, Until: now.add(k.Lease), Window: k.limit.window()}
	}
	s.Holders[k.id], p.next = p.mine, p.next.orEarlier(p.mine.At.add(renewAfter))
}

// lineOps are the writes of the messages that join the line, and of those that have left.
func (k *keeper) lineOps(p *plan) (ops []persistence.Op) {
	for _, j := range slices.DeleteFunc(slices.Clone(p.joins), func(j *join) bool { return j.isStored }) {
		ops = append(ops, j.row.Save())
	}
	for _, key := range cmp.Or(k.unwritten.called, &callResult{}).sent {
		ops = append(ops, ledger.Record{Key: key}.Delete())
	}
	return ops
}
