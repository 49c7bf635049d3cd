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
	mostPerCall = 64
	mostJoins   = persistence.MaxOps - mostPerCall - 4
	joinBytes   = persistence.MaxWriteBytes - 3*persistence.MaxValueBytes
)

// join is a message on its way into the line.
type join struct {
	errand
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
	j := &join{errand: newErrand(), row: ledger.Record{Key: key, Payload: packed.Wire}, due: instantOf(due)}
	return packed.Settle(ctx, j.await(g.enter(ctx, a, func(k *keeper) { k.joins = append(k.joins, j) })))
}

func dueOf(row ledger.Record) instant {
	parts := ledger.Parts(row.Key)
	micros, _ := strconv.ParseInt(parts[len(parts)-2], 10, 64) // Stamp wrote it
	return instant(micros)
}

// updateLine takes out the messages that were called, and adds those that join.
func (k *keeper) updateLine(p *plan, s *state) {
	if c := k.unwritten.called; c != nil {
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
	for _, j := range k.joins {
		if len(p.joins) == mostJoins || size > joinBytes {
			break
		}
		if p.joins, size = append(p.joins, j), size+len(j.row.Payload); j.isStored {
			continue
		}
		if s.Line == nil {
			s.Line = &line{ID: k.roundID()}
		}
		s.Line.Joins, s.Line.Length, s.Line.Oldest = s.Line.Joins+1, s.Line.Length+1, s.Line.Oldest.orEarlier(j.due)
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
func (k *keeper) orderCall(s *state, now instant) *callOrder {
	n, delay := s.toCall(k.limit, k.extra(k.allowance), now)
	if n == 0 || now < k.callAfter {
		return nil
	}
	order := &callOrder{id: k.roundID(), n: n, due: now.add(delay), line: *s.Line}
	s.Calls[order.id] = call{N: n, Due: order.due, Until: order.due.add(max(k.Lease, patience)), Oldest: s.Line.Oldest}
	return order
}

// callFromLine sends the first messages of the line to the queue. The next round deletes
// their rows, so a crash in between repeats them and loses none.
func (k *keeper) callFromLine(ctx context.Context, order callOrder) {
	k.yield(ctx, "call")
	ctx, cancel := context.WithTimeout(ctx, roundLimit)
	defer cancel()
	result := &callResult{callOrder: order}
	err := k.sendFirst(ctx, result)
	if err != nil {
		k.Backend.Logger.Warn("messages that wait for a limit could not be sent to their queue, and will be later", "limit", k.allowance, "error", err)
	}
	k.mu.Lock()
	defer k.mu.Unlock()
	if k.news.called = result; err != nil {
		k.callAfter = instantOf(time.Now()).add(afterFailure)
	}
	k.poke()
}

func (k *keeper) sendFirst(ctx context.Context, c *callResult) (err error) {
	var messages []transport.Message
	var keys []string
	var unreadable error
	from, to := k.lineRange()
	for row, err := range ledger.Scan(ctx, []ledger.Shard{k.shard.Tolerant()}, from, to, c.n+1) {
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
		messages, keys = append(messages, k.toQueue(k.marked(row.Payload, c.id), c.due)), append(keys, row.Key)
	}
	for i, outcome := range k.Backend.Enqueue(ctx, messages) {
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
func (k *keeper) marked(wire []byte, callID string) []byte {
	e, err := envelope.Parse(wire)
	if err != nil {
		return wire
	}
	e.Progress.Called = envelope.Called{Allowance: string(k.allowance), Call: callID}
	marked, err := e.Wire(k.Backend.Keys)
	if err != nil || len(marked) > k.Backend.Transport.Limits().MaxBytes {
		return wire
	}
	return marked
}

func (g *Gate) toQueue(body []byte, due instant) transport.Message {
	b := g.Backend
	return transport.Message{Queue: b.Queue(g.Queue), Body: body, Delay: b.CapDelay(time.Until(due.time())), MustExist: names.IsTemporary(g.Service)}
}
