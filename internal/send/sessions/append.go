package sessions

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

const (
	// A message takes two operations, its row and its id. Its session takes two more, the
	// tail and the reminder, and the write one for the expiry.
	opsPerMessage, opsPerSession = 2, 2
	opsPerWrite                  = persistence.MaxOps - 1
	maxParallelWrites            = 16
	// busyWithin is how recent a session's last message must be for a sender to spend a
	// request on looking for a backlog.
	busyWithin = time.Second
)

// Message is an envelope with a session, on its way to a service.
type Message struct {
	Service  string
	Envelope *envelope.Envelope
	// Err is the outcome, which Append sets.
	Err error

	run *run
	// idKey is the row that keeps a copy of the message out of the log.
	idKey   string
	packed  bodies.Packed
	payload []byte
}

// run is the messages for one log, in their order.
type run struct {
	Log
	session  string
	messages []*Message
	// err fails all that follow a message that failed, or they would overtake it.
	err error
	// firstKey is the first row that was appended, and wasBusy tells of the time before.
	firstKey string
	wasBusy  bool
}

// Append adds each message to its log, unless a copy was added before, and sees to it
// that each log has a notice in its queue.
func Append(ctx context.Context, b *storage.Backend, messages []*Message) {
	var writers errgroup.Group
	writers.SetLimit(min(1+len(messages)/persistence.MaxOps, maxParallelWrites))
	for _, runs := range group(b, messages) {
		writers.Go(func() error {
			appendRuns(ctx, runs)
			notify(ctx, runs)
			return nil
		})
	}
	_ = writers.Wait() // the errors are in the messages
}

// group sorts messages into runs, and those into groups that can be appended side by
// side. A group is one long run, or short ones of one shard that fit one write.
func group(b *storage.Backend, messages []*Message) (groups [][]*run) {
	var runs []*run
	bySession := map[[2]string]*run{}
	for _, m := range messages {
		key := [2]string{m.Service, m.Envelope.Session}
		if m.run = bySession[key]; m.run == nil {
			m.run = &run{Log: Open(b, m.Service, m.Envelope.Session), session: m.Envelope.Session}
			bySession[key], runs = m.run, append(runs, m.run)
		}
		m.run.messages = append(m.run.messages, m)
	}
	byShard := func(a, b *run) int {
		return cmp.Or(cmp.Compare(a.shard.Owner, b.shard.Owner), cmp.Compare(a.shard.Number, b.shard.Number))
	}
	slices.SortStableFunc(runs, byShard)
	total := 0
	for i, r := range runs {
		ops := opsPerSession + opsPerMessage*len(r.messages)
		if total += ops; i == 0 || total > opsPerWrite || byShard(r, runs[i-1]) != 0 {
			groups, total = append(groups, nil), ops
		}
		groups[len(groups)-1] = append(groups[len(groups)-1], r)
	}
	return groups
}

// appendRuns packs messages as it goes, so that only one write's worth is in memory.
func appendRuns(ctx context.Context, runs []*run) {
	const maxMessages = (opsPerWrite - opsPerSession) / opsPerMessage
	const maxBytes = persistence.MaxWriteBytes - 2*persistence.MaxValueBytes
	var batch []*Message
	size := 0
	for _, r := range runs {
		var packErr error
		for _, m := range r.messages {
			if m.Err = cmp.Or(r.err, packErr); m.Err != nil {
				continue
			}
			if packErr = m.pack(ctx); packErr != nil {
				m.Err = packErr
				continue
			}
			if batch, size = append(batch, m), size+len(m.payload); len(batch) == maxMessages || size > maxBytes {
				appendBatch(ctx, batch)
				batch, size = nil, 0
			}
		}
	}
	appendBatch(ctx, batch)
}

func (m *Message) pack(ctx context.Context) (err error) {
	e, l := m.Envelope, m.run.Log
	if m.packed, err = bodies.Pack(ctx, l.shard.Backend, l.shard.InRows(ledger.Under(ledger.SessionLog, l.id)), e); err != nil {
		return err
	}
	m.idKey = ledger.Key(ledger.SessionSeen, l.id, envelope.Derive(e.Identity(), e.Only))
	if p := e.Part; p != nil && p.From != "" {
		// A part that is forked again with its id gives its replies the same ids, and its join waits for them too.
		m.idKey = ledger.Key(ledger.SessionSeen, l.id, envelope.Derive(e.Identity(), e.Only, p.From))
	}
	if m.payload, err = envelope.Marshal(&waiting{Appended: time.Now().UTC(), Message: m.packed.Wire}); err != nil {
		m.packed.Discard(ctx)
		return storage.Refuse(err)
	}
	return nil
}

// appendBatch appends messages of one shard in one write. That conflicts if another
// sender has moved a tail, or if a message is there already.
func appendBatch(ctx context.Context, batch []*Message) {
	if len(batch) == 0 {
		return
	}
	shard := batch[0].run.shard
	token, left := shard.NewID(), make([]*Message, 0, len(batch))
	for _, m := range batch {
		if slices.ContainsFunc(left, func(earlier *Message) bool { return earlier.idKey == m.idKey }) {
			m.settle(ctx, false, nil)
		} else {
			left = append(left, m)
		}
	}
	var err error
	shard.Backoff(time.Millisecond, 50*time.Millisecond).Retry(ctx, func() (done bool) {
		if err = write(ctx, shard, token, left); storage.IsConflict(err) {
			if left, err = dropAppended(ctx, shard, token, left); err == nil && len(left) > 0 {
				err = ledger.ErrBusy
				return false
			}
		}
		return true
	})
	if err != nil {
		err = errors.Join(ctx.Err(), err)
	}
	for _, m := range left {
		m.settle(ctx, true, err)
	}
}

// settle takes a message's outcome. A copy's upload is not needed.
func (m *Message) settle(ctx context.Context, isFirstCopy bool, err error) {
	if isFirstCopy {
		err = m.packed.Settle(ctx, err)
	} else {
		m.packed.Discard(ctx)
	}
	m.Err, m.run.err = err, cmp.Or(m.run.err, err)
	m.packed, m.payload = bodies.Packed{}, nil
}

func write(ctx context.Context, shard ledger.Shard, token string, batch []*Message) error {
	var ops []persistence.Op
	expiry := ledger.Expiry{Guarded: map[string]string{}}
	for len(batch) > 0 {
		r := batch[0].run
		tail, err := shard.Load(ctx, ledger.Key(ledger.SessionTail, r.id))
		var position int64
		if err == nil && tail.Exists() {
			err = tail.Decode(&position)
		}
		if err != nil {
			return err
		}
		now, last := time.Now(), time.UnixMicro(position)
		if !r.reminderTime(last).Equal(r.reminderTime(now)) {
			ops = append(ops, r.reminder())
		}
		// The clock keeps positions rising when an idle tail has been deleted.
		position = max(position, now.UnixMicro()-1)
		if batch[0] == r.messages[0] {
			r.firstKey, r.wasBusy = r.rowKey(position+1), now.Sub(last) < busyWithin
		}
		for ; len(batch) > 0 && batch[0].run == r; batch = batch[1:] {
			position++
			tail.Payload = strconv.AppendInt(nil, position, 10)
			id := ledger.Record{Header: ledger.Header{Token: token}, Key: batch[0].idKey, Payload: tail.Payload}
			ops = append(ops, id.Save(), ledger.Record{Key: r.rowKey(position), Payload: batch[0].payload}.Save())
			expiry.Rows = append(expiry.Rows, id.Key)
		}
		tail.Guard, expiry.Guarded[tail.Key] = token, token
		ops = append(ops, tail.Save())
	}
	_, err := shard.Write(ctx, append(ops, shard.Retain(expiry))...)
	return err
}

// dropAppended settles the messages whose ids are there, and returns the rest. An id
// with our token is from a write of ours whose response was lost.
func dropAppended(ctx context.Context, shard ledger.Shard, token string, batch []*Message) (left []*Message, err error) {
	for i, m := range batch {
		switch id, err := shard.Load(ctx, m.idKey); {
		case err != nil:
			return append(left, batch[i:]...), err
		case id.Exists():
			m.settle(ctx, id.Token == token, nil)
		default:
			left = append(left, m)
		}
	}
	return left, nil
}

// notify sends a notice for each run, unless its log has a responsible one. Behind a
// backlog it names the new notice in the head, so that the next senders send none.
func notify(ctx context.Context, runs []*run) {
	type pending struct {
		*run
		id      string
		backlog *row
	}
	var notices []transport.Message
	var sent []pending
	for _, r := range runs {
		if r.messages[0].Err != nil {
			continue
		}
		p := pending{run: r}
		// Only a notice finds out that a temporary queue is gone.
		if r.wasBusy && !names.IsTemporary(r.shard.Owner) {
			switch head, err := r.head(ctx); {
			case err != nil: // a notice too many does no harm
			case head == nil || head.isAttended():
				continue
			case head.stored.Key < r.firstKey:
				p.backlog = head
			}
		}
		var message transport.Message
		message, p.id = r.newNotice(r.session)
		notices, sent = append(notices, message), append(sent, p)
	}
	for i, err := range runs[0].shard.Enqueue(ctx, notices) {
		p := sent[i]
		if err == nil && p.backlog != nil {
			p.name(ctx, p.backlog, p.id)
		}
		if notices[i].MustExist && errors.Is(err, transport.ErrQueueNotFound) {
			// Nobody else will clear up, so an outage here has the send repeated.
			if erasing := Erase(ctx, p.shard); erasing != nil && !errors.Is(erasing, ledger.ErrBusy) {
				err = erasing
			}
		}
		for _, m := range p.messages {
			m.Err = cmp.Or(m.Err, err)
		}
	}
}
