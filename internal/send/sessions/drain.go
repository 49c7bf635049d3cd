package sessions

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	// pageSize bounds the rows in memory, and the acknowledgements between two flushes.
	pageSize = 32
	// turnTime is how long one delivery of a notice goes on beginning messages. A host
	// limits the time of a delivery, and a process the deliveries that it holds.
	turnTime = 5 * time.Second
)

// Reader works through the logs of a service.
type Reader struct {
	Backend *storage.Backend
	Service string
	Lease   time.Duration
	// OnePerDelivery ends a turn after its first message.
	OnePerDelivery bool
	// TakesOver is for a notice that has waited for a limit. It keeps its turn, even if
	// the session has had another notice since.
	TakesOver bool
	// Ready waits until a message may begin.
	Ready func(ctx context.Context) error
	// Handle settles a delivery, whose lease is an *Entry. Its context ends when that
	// lease is lost.
	Handle func(ctx context.Context, d transport.Delivery) error
}

// Drain takes a turn at the session that a notice is for. The notice may be
// acknowledged if it is done. Otherwise it must come again after the delay, or after
// one of the caller's choice if there is an error. ledger.ErrBusy is such an error.
func (r Reader) Drain(ctx context.Context, e *envelope.Envelope) (done bool, delay time.Duration, err error) {
	var n notice
	if err := envelope.Unmarshal(e.Data, &n); err != nil || n.Session == "" {
		return false, 0, storage.Refuse(fmt.Errorf("the body is not that of a %s", e.Type))
	}
	t := &turn{Reader: r, Log: Open(r.Backend, r.Service, n.Session), ctx: ctx, noticeID: e.ID, end: time.Now().Add(turnTime)}
	for {
		// Most logs hold one message, and most notices that find more are not needed.
		if err := t.read("", 2); err != nil || len(t.ahead) == 0 {
			return err == nil, 0, err
		}
		head, err := decodeRow(t.ahead[0])
		switch dueIn := time.Until(head.Due); {
		case err != nil:
			return false, 0, err
		case head.isAttended() && head.Notice != e.ID && (!r.TakesOver || head.stored.IsLocked()):
			return true, 0, nil
		case head.stored.IsLocked():
			return false, 0, ledger.ErrBusy
		case n.Position != toTheEnd:
			// An older build would drop this notice early, so none may rely on it.
			err := t.appoint(ctx, &head, n.Session)
			return err == nil, 0, err
		case dueIn > 0 || t.isOver:
			if !head.isAttended() {
				t.name(ctx, &head, e.ID)
			}
			return false, max(dueIn, 0), nil
		}
		if err := t.work(); err != nil {
			return false, 0, err
		}
	}
}

// turn is one delivery of a notice.
type turn struct {
	Reader
	Log
	ctx      context.Context
	noticeID string
	end      time.Time
	isOver   bool

	// ahead are rows that have been read and not taken, and hasMore tells of further ones.
	ahead   []ledger.Record
	hasMore bool
	// next is the entry that the last acknowledgement took.
	next *Entry
}

func (t *turn) read(after string, limit int) (err error) {
	t.ahead, err = t.page(t.ctx, after, limit)
	t.hasMore = len(t.ahead) == limit
	return err
}

// work handles the head, and each entry that the lock is passed on to.
func (t *turn) work() error {
	if err := t.Ready(t.ctx); err != nil {
		return err
	}
	entry, err := t.take()
	if errors.Is(err, ledger.ErrBusy) {
		return nil // the next look tells who was faster
	}
	for err == nil && entry != nil {
		err = t.Handle(entry.hold.Context(), entry.delivery())
		entry.hold.End()
		if entry, t.next = t.next, nil; entry == nil {
			break
		}
		if err == nil {
			err = t.Ready(t.ctx)
		}
		if err != nil {
			entry.giveBack()
		}
	}
	return err
}
