package sessions

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// maxKept is the room for outbox records that the largest message leaves in its row,
// less what base64 adds.
const maxKept = 36 << 10

// Entry is the head of a log under its lock. It is the lease of a delivery.
type Entry struct {
	turn *turn
	row  row
	hold *ledger.Hold
	// longWait is how much longer than usual the notice is relied on after a requeue.
	longWait time.Duration
}

// take locks the first row ahead, in one write with the other operations.
func (t *turn) take(with ...persistence.Op) (*Entry, error) {
	r, err := decodeRow(t.ahead[0])
	if t.ahead = t.ahead[1:]; err != nil {
		return nil, err
	}
	r.Count++
	r.entrust(t.noticeID)
	hold, err := t.shard.Lock(t.ctx, r.encoded(), t.Lease, with...)
	if err != nil {
		return nil, err
	}
	return &Entry{turn: t, row: r, hold: hold}, nil
}

func (e *Entry) delivery() transport.Delivery {
	return transport.Delivery{Body: e.row.Message, Count: e.row.Count, EnqueuedAt: e.row.Appended, Until: time.Now().Add(e.turn.Lease), Lease: e}
}

// Renew is never needed, since the lock renews itself.
func (e *Entry) Renew(context.Context) (time.Time, error) { return time.Time{}, errors.ErrUnsupported }

// Ack removes the entry, and in the same write passes the lock on to the next one.
func (e *Entry) Ack(ctx context.Context) error {
	err := e.remove(ctx)
	if err == nil {
		for _, k := range e.row.Outbox {
			e.turn.shard.Discard(ctx, k.Blob)
		}
	}
	return err
}

// remove flushes once for each page, which bounds what a power cut repeats. It also
// flushes last, or a notice might be gone for good while its entries come back. That
// cannot happen where queue and store share their transactions.
func (e *Entry) remove(ctx context.Context) (err error) {
	t, removal := e.turn, e.hold.End().Delete()
	t.isOver = t.OnePerDelivery || time.Now().After(t.end) || t.ctx.Err() != nil
	if removal.Volatile = len(t.ahead) > 0; !t.isOver && len(t.ahead) == 0 && t.hasMore {
		_ = t.read(removal.Key, pageSize) // the next look at the log meets any error again
	}
	if !t.isOver && len(t.ahead) > 0 {
		if t.next, err = t.take(removal); err == nil {
			return nil
		}
	}
	removal.Volatile = !t.hasMore && len(t.ahead) == 0 && t.shard.IsJoint()
	return e.settle(ctx, removal)
}

// Requeue keeps the entry at the head, where it holds up the rest, and ends the turn.
func (e *Entry) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if e.row.Due = time.Now().Add(delay).UTC(); body != nil {
		e.row.Message = body
	}
	e.row.stored, e.turn.isOver = e.hold.End(), true
	e.row.entrust(e.turn.noticeID)
	e.row.NoticeUntil = e.row.NoticeUntil.Add(e.longWait)
	return e.settle(ctx, e.row.encoded().Save())
}

// ExpectLongWait comes before a Requeue after which the notice waits for a limit. Other
// notices would only line up behind it.
func (e *Entry) ExpectLongWait() { e.longWait = time.Hour }

// giveBack unlocks an entry that never began. If that fails, the lock expires.
func (e *Entry) giveBack() {
	e.row.stored = e.hold.End()
	e.row.Count--
	_ = e.settle(e.turn.ctx, e.row.encoded().Save())
}

func (e *Entry) settle(ctx context.Context, op persistence.Op) error {
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	_, err := e.turn.shard.Write(ctx, op)
	if storage.IsConflict(err) {
		return transport.ErrLeaseLost
	}
	return err
}

// Err returns transport.ErrLeaseLost if another worker may have the entry by now. A
// nil Entry, which stands for a message outside any session, has no error.
func (e *Entry) Err() error {
	if e != nil && e.hold.IsLost() {
		return transport.ErrLeaseLost
	}
	return nil
}

// Keep stores a handler's outbox record in the entry, if the lock is still ours. Its
// sends may leave after that: whoever takes the entry over sends the same ones before
// the session goes on, so ours can only be copies, however late they are.
func (e *Entry) Keep(ctx context.Context, handler string, record []byte) error {
	shard, room := e.turn.shard, maxKept
	for _, k := range e.row.Outbox {
		room -= len(k.Record)
	}
	if len(record) > room && !shard.HasBlobs() {
		return e.rewrite(ctx) // with nowhere to keep it, all that is left is to check the lock
	}
	place := ledger.Record{Key: e.row.stored.Key}
	if err := shard.Fill(ctx, &place, record, room); err != nil {
		return err
	}
	if e.row.Outbox == nil {
		e.row.Outbox = map[string]kept{}
	}
	if e.row.Outbox[handler] = (kept{Record: place.Payload, Blob: place.Blob}); place.Blob == "" {
		return e.rewrite(ctx)
	}
	err := e.rewrite(ctx, shard.Retain(ledger.Expiry{Blobs: []string{place.Blob}}))
	if err == nil {
		shard.Keep(ctx, place.Blob)
	} else if errors.Is(err, transport.ErrLeaseLost) {
		shard.Discard(ctx, place.Blob)
	}
	return err
}

func (e *Entry) rewrite(ctx context.Context, with ...persistence.Op) error {
	err := e.hold.Rewrite(ctx, e.row.encoded().Payload, with...)
	if errors.Is(err, ledger.ErrBusy) {
		return transport.ErrLeaseLost
	}
	return err
}

// Kept returns what an earlier delivery gave to Keep, or nil. So does a nil Entry.
func (e *Entry) Kept(ctx context.Context, handler string) ([]byte, error) {
	if e == nil {
		return nil, nil
	}
	k := e.row.Outbox[handler]
	place, err := e.turn.shard.Fetch(ctx, ledger.Record{Header: ledger.Header{Blob: k.Blob}, Payload: k.Record})
	if errors.Is(err, claimcheck.ErrNotFound) {
		return nil, nil // it has outlived the retention period, and the handler runs again
	}
	return place.Payload, err
}
