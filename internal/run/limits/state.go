package limits

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

const (
	// horizon is how much work waits in the processes.
	horizon = 2 * time.Second
	// guessedRunTime stands in until a handler has ended. Too short a guess only keeps
	// some messages from the line for a while, and too long a one leaves a cap unused.
	guessedRunTime = 200 * time.Millisecond
	// patience is how long a message waits in a process before it goes to the line.
	patience = 6 * time.Second
	// overdueAfter is when a waiting message gets ahead of younger ones in other processes.
	overdueAfter = patience / 2
	// lateAfter is when called messages are taken to be stuck behind others in the queue.
	lateAfter = 250 * time.Millisecond
	// mostAhead bounds the messages that have been called and have not started.
	mostAhead = 1024
	// exactUpTo is the highest rate whose starts are all kept apart. Above it, times are
	// rounded up to so many steps in a window, which bounds the row.
	exactUpTo = 100
)

// instant is a time in Unix microseconds.
type instant int64

func instantOf(t time.Time) instant            { return instant(t.UnixMicro()) }
func (i instant) add(d time.Duration) instant  { return i + instant(d.Microseconds()) }
func (i instant) sub(n instant) time.Duration  { return time.Duration(i-n) * time.Microsecond }
func (i instant) time() time.Time              { return time.UnixMicro(int64(i)).UTC() }
func (i instant) orEarlier(n instant) instant  { return min(cmp.Or(i, n), cmp.Or(n, i)) }
func (i instant) roundUp(step instant) instant { return (i + step - 1) / step * step }

// state is the payload of an allowance's row. Its methods do no I/O and read no clock.
//
// A start needs one of Rate tokens. The token is taken before the start, and is free
// again a window after the time that the start really had. So however late a start
// comes, no window holds more than Rate.
type state struct {
	// Holders has what each process holds.
	Holders map[string]holder `json:"holders,omitempty"`
	// Used are the tokens of past starts, by the time when they are free again.
	Used []usedTokens `json:"used,omitempty"`
	// Paced is the earliest time for the next start of a message that had to wait.
	Paced instant `json:"paced,omitempty"`
	// RunTime is how long a permit is usually held, and Moved when one last changed hands.
	RunTime time.Duration `json:"runNanos,omitempty"`
	Moved   instant       `json:"moved,omitempty"`
	// Calls are the batches of messages on their way from the line through the queue.
	Calls map[string]call `json:"calls,omitempty"`
	Line  *line           `json:"line,omitempty"`
	// ExpiresAt is the time of the row's expiry.
	ExpiresAt instant `json:"expires,omitempty"`
}

type holder struct {
	holding
	// At is when this was written, and Until when it lapses.
	At     instant       `json:"at"`
	Until  instant       `json:"until"`
	Window time.Duration `json:"windowNanos,omitempty"`
}

// holding has totals and no changes, so that it is safe to write twice.
type holding struct {
	// Permits are shares of the cap, and Tokens those for starts that are still to come.
	Permits int `json:"permits,omitempty"`
	Tokens  int `json:"tokens,omitempty"`
	// Waiting counts the messages that wait in the process, the oldest from Since on.
	Waiting int     `json:"waiting,omitempty"`
	Since   instant `json:"since,omitempty"`
	// IsCalling keeps others from calling the same messages.
	IsCalling bool `json:"calling,omitempty"`
}

type usedTokens struct {
	FreeAt instant `json:"free"`
	N      int     `json:"n"`
}

type call struct {
	// N messages show in the queue at Due, and are given up on at Until.
	N     int     `json:"n"`
	Due   instant `json:"due"`
	Until instant `json:"until"`
	// Oldest is when the first of them was due.
	Oldest instant `json:"oldest,omitempty"`
}

// line stands for the messages that wait in the store.
type line struct {
	// ID is new each time that a line forms.
	ID string `json:"id"`
	// Joins counts all who ever joined. Length and Oldest are only estimates.
	Joins  int     `json:"joins"`
	Length int     `json:"length"`
	Oldest instant `json:"oldest"`
	// Notice is the id of the one that watches the line, and comes next at NoticeDue.
	Notice    string  `json:"notice,omitempty"`
	NoticeDue instant `json:"noticeDue,omitempty"`
}

func (s *state) isEmpty() bool { return len(s.Holders)+len(s.Used)+len(s.Calls) == 0 && s.Line == nil }

// forgetPast drops what has lapsed. A dead holder may have started at any time up to then.
func (s *state) forgetPast(now instant) {
	for id, h := range s.Holders {
		if now >= h.Until {
			s.use(h.Until.add(h.Window), h.Tokens)
			delete(s.Holders, id)
		}
	}
	s.Used = slices.DeleteFunc(s.Used, func(u usedTokens) bool { return u.FreeAt <= now })
	maps.DeleteFunc(s.Calls, func(_ string, c call) bool { return c.N <= 0 || c.Until <= now })
}

func (s *state) use(freeAt instant, n int) {
	i, isThere := slices.BinarySearchFunc(s.Used, freeAt, func(u usedTokens, at instant) int { return cmp.Compare(u.FreeAt, at) })
	if isThere {
		s.Used[i].N += n
	} else if n > 0 {
		s.Used = slices.Insert(s.Used, i, usedTokens{freeAt, n})
	}
}

func (s *state) noteStart(l Limit, at instant) {
	freeAt := at.add(l.window())
	if l.Rate > exactUpTo {
		freeAt = freeAt.roundUp(instant(0).add(l.Per / exactUpTo))
	}
	s.use(freeAt, 1)
}

func (s *state) noteRun(took time.Duration, now instant) {
	s.RunTime, s.Moved = max((3*cmp.Or(s.RunTime, took)+took)/4, time.Microsecond), now
}

func (s *state) noteArrivals(callID string, n int) {
	if c, isKnown := s.Calls[callID]; isKnown {
		c.N -= n
		s.Calls[callID] = c
	}
}

// total adds up the holders. The waiting messages of one that has not written for so
// long are gone.
func (s *state) total(now instant) (sum holding) {
	for _, h := range s.Holders {
		sum.Permits, sum.Tokens, sum.IsCalling = sum.Permits+h.Permits, sum.Tokens+h.Tokens, sum.IsCalling || h.IsCalling
		if now < h.At.add(patience) {
			sum.Waiting += h.Waiting
		}
	}
	return sum
}

// owed counts the holders whose turn comes before that of a message that waits since then.
func (s *state) owed(since, now instant) (n int) {
	for _, h := range s.Holders {
		if h.Waiting > 0 && h.Since < since && now >= h.Since.add(overdueAfter) && now < h.At.add(patience) {
			n++
		}
	}
	return n
}

// called counts the messages on their way, and reports whether some should be here by now.
func (s *state) called(now instant) (n int, areLate bool) {
	for _, c := range s.Calls {
		n, areLate = n+c.N, areLate || now >= c.Due.add(lateAfter)
	}
	return n, areLate
}

func (s *state) usedAt(at instant) (n int) {
	for _, u := range s.Used {
		if u.FreeAt > at {
			n += u.N
		}
	}
	return n
}

// nextToken returns when a token is free beside so many that are held. That is unknown
// while all are held.
func (s *state) nextToken(l Limit, held int, now instant) (_ instant, isKnown bool) {
	if held >= l.Rate {
		return 0, false
	}
	for _, u := range slices.Backward(s.Used) {
		if held += u.N; held >= l.Rate {
			return max(u.FreeAt, now), true
		}
	}
	return now, true
}

// room returns how many more messages can start now, and how many within the horizon.
// The second is at most extra more than the first.
func (s *state) room(l Limit, held holding, extra int, now instant) (free, soon int) {
	free, soon = mostAhead, mostAhead
	if l.Rate > 0 {
		unheld := l.Rate - held.Tokens
		again := min(l.Rate, mostAhead) * int(horizon/l.window())
		free, soon = min(free, unheld-s.usedAt(now)), min(soon, min(unheld-s.usedAt(now.add(horizon)), mostAhead)+again)
	}
	if l.Concurrent > 0 {
		unheld, ending := min(l.Concurrent-held.Permits, mostAhead), 0
		if now < s.Moved.add(horizon) {
			ending = int(time.Duration(min(l.Concurrent, mostAhead)) * horizon / cmp.Or(s.RunTime, guessedRunTime))
		}
		free, soon = min(free, unheld), min(soon, unheld+ending)
	}
	free = max(free, 0)
	return free, min(max(soon, 0), free+extra)
}

// seats returns how many messages that are new to the allowance may wait in a process.
// Those of the line come first, unless the allowance would go unused meanwhile.
func (s *state) seats(l Limit, extra int, now instant) int {
	held := s.total(now)
	free, soon := s.room(l, held, extra, now)
	switch called, areLate := s.called(now); {
	case s.Line == nil:
		return max(soon-called, free) - held.Waiting
	case areLate:
		return max(soon/2, free) - held.Waiting
	default:
		return free - called - mostPerCall - held.Waiting
	}
}

// toCall returns how many messages should leave the line, and with which delay.
func (s *state) toCall(l Limit, extra int, now instant) (n int, delay time.Duration) {
	held := s.total(now)
	if s.Line == nil || held.IsCalling {
		return 0, 0
	}
	called, _ := s.called(now)
	ahead := held.Waiting + called
	free, soon := s.room(l, held, extra, now)
	// Few large calls cost less than many small ones.
	if n = soon - ahead; n > 0 && (n >= ahead || n >= mostPerCall || free > ahead) {
		return min(n, mostPerCall, max(s.Line.Length, 1)), 0
	}
	if ahead > 0 || l.Rate == 0 || l.Concurrent > 0 && held.Permits >= l.Concurrent {
		return 0, 0 // whoever starts or ends next looks again
	}
	// Nobody is left to look again, so the first in line comes at the next token's time.
	at, isKnown := s.nextToken(l, held.Tokens, now)
	if !isKnown {
		return 0, 0
	}
	if extra > 0 {
		at = at.add(-2 * horizon) // a queue rounds delays up, and is polled
	}
	return 1, max(at.sub(now), 0)
}

// nextWatch returns the first time at which a holder or a call may turn out to be lost.
func (s *state) nextWatch(lease time.Duration, now instant) (at instant) {
	for _, h := range s.Holders {
		at = at.orEarlier(h.Until)
	}
	for _, c := range s.Calls {
		at = at.orEarlier(c.Until)
	}
	return cmp.Or(at, now.add(lease/3))
}

// neededUntil returns when the row will say nothing, unless it has a line.
func (s *state) neededUntil() (until instant) {
	for _, h := range s.Holders {
		until = max(until, h.Until.add(h.Window))
	}
	for _, c := range s.Calls {
		until = max(until, c.Until)
	}
	if len(s.Used) > 0 {
		until = max(until, s.Used[len(s.Used)-1].FreeAt)
	}
	return until
}
