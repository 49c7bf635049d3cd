package sqlite

import (
	"context"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	"github.com/sagabus/sagabus/internal/driver/wake"
	"github.com/sagabus/sagabus/transport"
)

// A send to a queue whose receiver is waiting in this process also takes the
// message for it, which spares the receiver a transaction of its own.

// handoffPatience is how long a cancelled receiver waits for a write that has begun
// to take messages for it. Leaving may keep those hidden until their leases end.
const handoffPatience = time.Second

// standbys holds at most one *standby for each place.
var standbys sync.Map

// place is a queue in a file, which its bells stand for.
type place struct {
	file  *wake.Hub
	queue string
}

type standby struct {
	receiver *receiver
	limit    int
	taken    []transport.Delivery
	// done is closed when the send's write has ended.
	done     chan struct{}
	stopWait context.CancelFunc
	hasLeft  atomic.Bool
}

// standBy waits for the bell, and returns what a send took in the meantime.
func (r *receiver) standBy(ctx context.Context, limit int, wait time.Duration) []transport.Delivery {
	waiting, stopWait := context.WithCancel(ctx)
	defer stopWait()
	at, s := place{r.db.Bells(), r.queue}, &standby{receiver: r, limit: limit, done: make(chan struct{}), stopWait: stopWait}
	_, isOccupied := standbys.LoadOrStore(at, s)
	r.expectsMore = r.bell.Wait(waiting, wait)
	if isOccupied || standbys.CompareAndDelete(at, s) {
		return nil
	}
	select {
	case <-s.done:
		return s.taken
	case <-ctx.Done():
	}
	select {
	case <-s.done:
		return s.taken
	case <-time.After(handoffPatience):
		s.hasLeft.Store(true)
		return nil
	}
}

// handoff is the standbys that one write has claimed.
type handoff []*standby

// take runs in the write, after its messages are enqueued. It is repeatable.
func (h *handoff) take(c *sqlitedb.Conn, db *sqlitedb.DB, msgs []transport.Message) (err error) {
	for _, m := range msgs {
		if m.Delay > 0 {
			continue
		}
		if s, isWaiting := standbys.LoadAndDelete(place{db.Bells(), m.Queue}); isWaiting {
			*h = append(*h, s.(*standby))
		}
	}
	for _, s := range *h {
		if s.taken = nil; s.hasLeft.Load() || s.receiver.db.IsClosed() {
			continue
		}
		if s.taken, err = s.receiver.takeIn(c, s.limit); err != nil {
			return err
		}
	}
	return nil
}

// end gives the receivers their messages, if the write has been flushed.
func (h handoff) end(err error) {
	for _, s := range h {
		if err != nil {
			s.taken = nil
		}
		close(s.done)
		s.stopWait()
	}
	if len(h) > 0 {
		runtime.Gosched() // what the sender does next, mostly an acknowledgement, is less urgent
	}
}

// announce rings for a sent message, unless a standby has emptied its queue.
func (h handoff) announce(db *sqlitedb.DB, m transport.Message) {
	emptiedIt := func(s *standby) bool {
		return s.receiver.queue == m.Queue && len(s.taken) > 0 && len(s.taken) < s.limit
	}
	if m.Delay > 0 || !slices.ContainsFunc(h, emptiedIt) {
		db.Bells().Ring(m.Queue, m.Delay)
	}
}
