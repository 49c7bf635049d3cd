package limits

import (
	"cmp"
	"context"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// One write holds the messages that join, those that have left, and four other rows.
const (
	mostPerCall   = 64
	mostNewcomers = persistence.MaxOps - mostPerCall - 4
	newcomerBytes = persistence.MaxWriteBytes - 3*persistence.MaxValueBytes
)

// newcomer is a message on its way into the line.
type newcomer struct {
	pending
	row      ledger.Record
	due      instant
	isStored bool
}

// Join stores a message in an allowance's line. After nil it may leave its queue.
//
// The line is in the order of the times at which its messages were due. So a message that
// comes back keeps its place, and a late copy does not wait until its handled mark is gone.
func (g *Gate) Join(ctx context.Context, a Allowance, e *envelope.Envelope, due time.Time) error {
	r := rowsOf(g.Backend, g.Service, a)
	packed, err := bodies.Pack(ctx, g.Backend, r.shard.InRows(r.lineRange()), e)
	if err != nil {
		return err
	}
	key := ledger.Key(ledger.LimitWaiting, string(a), ledger.Stamp(due), g.Backend.NewID())
	n := &newcomer{pending: newPending(), row: ledger.Record{Key: key, Payload: packed.Wire}, due: instantOf(due)}
	return packed.Settle(ctx, n.await(g.enter(ctx, a, func(ag *agent) { ag.newcomers = append(ag.newcomers, n) })))
}

func dueOf(row ledger.Record) instant {
	parts := ledger.Parts(row.Key)
	micros, _ := strconv.ParseInt(parts[len(parts)-2], 10, 64) // Stamp wrote it
	return instant(micros)
}

// updateLine takes out the messages that were called, and adds those that join.
func (ag *agent) updateLine(p *plan, s *state) {
	if c := ag.unwritten.called; c != nil {
		s.noteArrivals(c.id, c.n-len(c.sent))
		switch l := s.Line; {
		case l == nil || l.ID != c.line.ID:
		case c.wasLast && l.Joins == c.line.Joins:
			s.Line = nil
		default:
			l.Length, l.Oldest = max(l.Length-len(c.sent), c.seenLeft), cmp.Or(c.oldest, l.Oldest)
		}
	}
	size := 0
	for _, n := range ag.newcomers {
		if len(p.newcomers) == mostNewcomers || size > newcomerBytes {
			break
		}
		if p.newcomers, size = append(p.newcomers, n), size+len(n.row.Payload); n.isStored {
			continue
		}
		if s.Line == nil {
			s.Line = &line{ID: ag.syncID()}
		}
		s.Line.Joins, s.Line.Length, s.Line.Oldest = s.Line.Joins+1, s.Line.Length+1, s.Line.Oldest.orEarlier(n.due)
	}
}

// callOrder is the right to call n messages from the line as it was then.
type callOrder struct {
	id   string
	n    int
	due  instant
	line line
}

type callResult struct {
	callOrder
	// sent are the keys of the rows whose messages are in the queue.
	sent []string
	// wasLast means that none were left. Otherwise at least seenLeft were, from oldest on.
	wasLast  bool
	seenLeft int
	oldest   instant
}

// orderCall notes a call before its messages leave, since they may arrive in another
// process before this one writes again.
func (ag *agent) orderCall(s *state, now instant) *callOrder {
	n, delay := s.toCall(ag.limit, ag.extra(ag.allowance), now)
	if n == 0 || now < ag.callAfter {
		return nil
	}
	order := &callOrder{id: ag.syncID(), n: n, due: now.add(delay), line: *s.Line}
	s.Calls[order.id] = call{N: n, Due: order.due, Until: order.due.add(max(ag.Lease, patience)), Oldest: s.Line.Oldest}
	return order
}

// callFromLine sends the first messages of the line to the queue. The next sync deletes
// their rows, so a crash in between repeats them and loses none.
func (ag *agent) callFromLine(ctx context.Context, order callOrder) {
	ag.yield(ctx, "call")
	ctx, cancel := context.WithTimeout(ctx, syncLimit)
	defer cancel()
	result := &callResult{callOrder: order}
	err := ag.sendFirst(ctx, result)
	if err != nil {
		ag.Backend.Logger.Warn("messages that wait for a limit could not be sent to their queue, and will be later", "limit", ag.allowance, "error", err)
	}
	ag.mu.Lock()
	defer ag.mu.Unlock()
	if ag.recent.called = result; err != nil {
		ag.callAfter = instantOf(time.Now()).add(afterFailure)
	}
	ag.poke()
}

func (ag *agent) sendFirst(ctx context.Context, c *callResult) (err error) {
	var messages []transport.Message
	var keys []string
	var unreadable error
	from, to := ag.lineRange()
	for row, err := range ledger.Scan(ctx, []ledger.Shard{ag.shard.Tolerant()}, from, to, c.n+1) {
		if err != nil {
			return err
		}
		if len(keys) == c.n {
			c.seenLeft, c.oldest = c.seenLeft+1, c.oldest.orEarlier(dueOf(row.Record))
			break
		}
		if row.Unreadable != nil { // it waits for its key or its repair, and the others pass it
			c.seenLeft, c.oldest, unreadable = c.seenLeft+1, c.oldest.orEarlier(dueOf(row.Record)), row.Unreadable
			continue
		}
		messages, keys = append(messages, ag.toQueue(ag.marked(row.Payload, c.id), c.due)), append(keys, row.Key)
	}
	for i, outcome := range ag.Backend.Enqueue(ctx, messages) {
		if err = cmp.Or(err, outcome); outcome == nil {
			c.sent = append(c.sent, keys[i])
		} else {
			c.seenLeft, c.oldest = c.seenLeft+1, 0
		}
	}
	if c.wasLast = c.seenLeft == 0; len(keys) == 0 {
		return unreadable
	}
	return err
}

// marked returns a message that says which call brought it. One that cannot say so still
// goes to the queue, and its place in the call lapses.
func (ag *agent) marked(wire []byte, callID string) []byte {
	e, err := envelope.Parse(wire)
	if err != nil {
		return wire
	}
	e.Progress.Called = envelope.Called{Allowance: string(ag.allowance), Call: callID}
	marked, err := e.Wire(ag.Backend.Keys)
	if err != nil || len(marked) > ag.Backend.Transport.Limits().MaxBytes {
		return wire
	}
	return marked
}

func (g *Gate) toQueue(body []byte, due instant) transport.Message {
	b := g.Backend
	return transport.Message{Queue: b.Queue(g.Queue), Body: body, Delay: b.CapDelay(time.Until(due.time())), MustExist: names.IsTemporary(g.Service)}
}
