package limits

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// trustFor is how long past its time a notice is relied on. After that another is sent,
	// in case an operator or a host has removed it.
	trustFor = time.Minute
	// noHandler keeps a build that has no limits from giving a notice to a handler of
	// all types.
	noHandler = "sagabus.limits"
)

// notice is the body of an envelope.TypeLimitTurn message.
type notice struct {
	Allowance Allowance `json:"allowance"`
	Line      string    `json:"line"`

	id  string
	due instant
}

// visit is the delivery of a notice, or housekeeping's look at a line.
type visit struct {
	pending
	notice
}

func (l *line) isWatched(now instant) bool { return l.Notice != "" && now < l.NoticeDue.add(trustFor) }

func readNotice(e *envelope.Envelope) (notice, error) {
	n := notice{id: e.ID}
	if err := envelope.Unmarshal(e.Data, &n); err != nil || !n.Allowance.isValid() {
		return n, storage.Refuse(fmt.Errorf("the body is not that of a %s", e.Type))
	}
	return n, nil
}

// Watch takes a notice, and calls the messages whose turn has come. Unless the notice is
// done, it must come again after the delay.
func (g *Gate) Watch(ctx context.Context, e *envelope.Envelope) (done bool, delay time.Duration, err error) {
	n, err := readNotice(e)
	if err != nil {
		return false, 0, err
	}
	v := &visit{newPending(), n}
	if err := g.visit(ctx, v); err != nil {
		return false, 0, err
	}
	return v.due == 0, time.Until(v.due.time()), nil
}

// IsNeeded reports whether a notice still has a line to watch.
func IsNeeded(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (bool, error) {
	n, err := readNotice(e)
	if err != nil {
		return false, err
	}
	r := rowsOf(b, service, n.Allowance)
	row, err := r.shard.Load(ctx, r.summaryKey())
	return row.Exists(), err
}

// Remind adds lines to what housekeeping wakes. That finds one whose notice is lost.
func (g *Gate) Remind(others ledger.Resend) ledger.Resend {
	return func(ctx context.Context, shard ledger.Shard, key string) error {
		a, isLine := strings.CutPrefix(key, ledger.LimitState+":")
		if !isLine {
			return others(ctx, shard, key)
		}
		return g.visit(ctx, &visit{newPending(), notice{Allowance: Allowance(a)}})
	}
}

func (g *Gate) visit(ctx context.Context, v *visit) error {
	return v.await(g.enter(ctx, v.Allowance, func(ag *agent) { ag.recent.visits = append(ag.recent.visits, v) }))
}

// watchLine sees to it that a line has one notice. A new one is named in the line only
// once it is in the queue, so the line never relies on one that was not sent.
func (ag *agent) watchLine(p *plan, s *state, now instant) {
	l, next := s.Line, s.nextWatch(ag.Lease, now)
	for _, v := range ag.unwritten.visits {
		if v.due = 0; l != nil && v.Line == l.ID && (l.Notice == v.id || !l.isWatched(now)) {
			l.Notice, l.NoticeDue, v.due = v.id, next, next
		}
	}
	if l == nil || l.isWatched(now) {
		return
	}
	if n := ag.unwritten.noticed; n != nil && n.Line == l.ID {
		l.Notice, l.NoticeDue = n.id, n.due
	} else {
		p.notice = &notice{Allowance: ag.allowance, Line: l.ID, id: ag.syncID(), due: next}
	}
}

func (ag *agent) sendNotice(ctx context.Context, n *notice) error {
	e := &envelope.Envelope{}
	e.ID, e.Source, e.Type, e.Time, e.Only = n.id, ag.Service, envelope.TypeLimitTurn, time.Now().UTC(), noHandler
	e.Data, _ = envelope.Encode(n) // strings cannot fail
	body, _ := e.MarshalJSON()
	if err := ag.Backend.EnqueueOne(ctx, ag.toQueue(body, n.due)); err != nil {
		return err
	}
	ag.mu.Lock()
	defer ag.mu.Unlock()
	ag.recent.noticed = n
	ag.poke()
	return nil
}
