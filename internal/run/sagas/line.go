package sagas

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/run/worker"
)

const (
	// maxBatch bounds the messages of one write. hasRoomFor may allow fewer.
	maxBatch = 32
	// maxLine is how many messages of one instance wait in a process. Further ones
	// hold up the receive loop, which is cheaper than putting them back while the line
	// moves quickly. So that other instances get their turn, they do go back once the
	// line has stood still for stall, or the steps of a batch have taken slowBatch.
	maxLine   = 3 * maxBatch
	stall     = 500 * time.Millisecond
	slowBatch = 100 * time.Millisecond
)

// lines holds the deliveries that wait for each instance. The first in a line is its
// leader, and runs a batch for itself and the followers. Then the next one leads.
type lines struct {
	mu   sync.Mutex
	byID map[string]*line
}

type line struct {
	all        *lines
	deliveries []*delivery
	movedAt    time.Time
	isSlow     bool
	// isAside means that the leader has given up its slot for its commit.
	isAside bool
	// waiveSlot, if set, ends the leader's wait for a slot.
	waiveSlot context.CancelCauseFunc
	// moved is closed when there is room again. It is made when someone waits.
	moved chan struct{}
}

// run returns when the delivery is done.
func (l *lines) run(s *Saga, d *delivery) {
	ln, leads := l.join(d)
	if ln == nil {
		d.err = worker.Busy()
		return
	}
	if !leads {
		ln.follow(d)
	}
	if !d.done {
		defer ln.handOver()
		s.lead(d, ln)
	}
}

// join returns no line if the delivery should go back to the queue.
func (l *lines) join(d *delivery) (_ *line, leads bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for {
		ln := l.byID[d.instance.ID]
		if ln == nil {
			if l.byID == nil {
				l.byID = map[string]*line{}
			}
			ln = &line{all: l, deliveries: []*delivery{d}, movedAt: time.Now()}
			l.byID[d.instance.ID] = ln
			return ln, true
		}
		if len(ln.deliveries) < maxLine && ln.seat(d) {
			d.wake = make(chan struct{})
			ln.deliveries = append(ln.deliveries, d)
			return ln, false
		}
		if ln.isSlow || !ln.awaitRoom() {
			return nil, false
		}
	}
}

// awaitRoom releases the mutex while it waits.
func (ln *line) awaitRoom() bool {
	if ln.moved == nil {
		ln.moved = make(chan struct{})
	}
	moved, patience := ln.moved, time.Until(ln.movedAt.Add(stall))
	ln.all.mu.Unlock()
	defer ln.all.mu.Lock()
	select {
	case <-moved:
		return true
	case <-time.After(patience):
		return false
	}
}

// follow returns when the delivery is done or is to lead.
func (ln *line) follow(d *delivery) {
	select {
	case <-d.wake:
	case <-d.ctx.Done():
		if !ln.leave(d) {
			<-d.wake
		}
	}
}

// leave ends a delivery whose context has ended, unless it is being worked on.
func (ln *line) leave(d *delivery) bool {
	ln.all.mu.Lock()
	defer ln.all.mu.Unlock()
	i := slices.Index(ln.deliveries, d)
	if i <= 0 || d.inBatch {
		return false
	}
	ln.deliveries = slices.Delete(ln.deliveries, i, i+1)
	d.err, d.done = context.Cause(d.ctx), true
	return true
}

// take returns the next batch: the leader first, and no two copies of one message.
func (ln *line) take(limit int) []*delivery {
	ln.all.mu.Lock()
	defer ln.all.mu.Unlock()
	batch := make([]*delivery, 0, min(len(ln.deliveries), limit))
	for _, d := range ln.deliveries {
		if len(batch) == limit {
			break
		}
		e := d.In.Envelope
		isCopy := slices.ContainsFunc(batch, func(other *delivery) bool {
			return other.In.Envelope.ID == e.ID && other.In.Envelope.Source == e.Source
		})
		if d.inBatch = !isCopy; d.inBatch {
			batch = append(batch, d)
		}
	}
	return batch
}

// dismiss wakes the followers that are done.
func (ln *line) dismiss() {
	ln.all.mu.Lock()
	defer ln.all.mu.Unlock()
	leader := ln.deliveries[0]
	ln.deliveries = slices.DeleteFunc(ln.deliveries, func(d *delivery) bool {
		if d.inBatch = false; d == leader || !d.done {
			return false
		}
		close(d.wake)
		return true
	})
}

// handOver takes the leader out. The next one gets its slot, if it has none.
func (ln *line) handOver() {
	ln.dismiss()
	ln.all.mu.Lock()
	defer ln.all.mu.Unlock()
	leader := ln.deliveries[0]
	ln.deliveries, ln.movedAt = slices.Delete(ln.deliveries, 0, 1), time.Now()
	ln.isSlow, ln.isAside = leader.stepTime > slowBatch, false
	if ln.moved != nil {
		close(ln.moved)
		ln.moved = nil
	}
	if len(ln.deliveries) == 0 {
		delete(ln.all.byID, leader.instance.ID)
		return
	}
	leader.Slot.HandOver(ln.deliveries[0].Slot)
	close(ln.deliveries[0].wake)
}
