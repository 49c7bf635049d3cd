// Package wake lets a send end the wait of a polling receiver in the same
// process, so that local messages do not wait for the next poll.
package wake

import (
	"context"
	"sync"
	"time"
)

// Hub connects the senders and receivers of queues. The zero value is ready.
type Hub struct {
	mu    sync.Mutex
	bells map[string]map[*Bell]struct{}
}

// Bell wakes one receiver.
type Bell struct {
	hub   *Hub
	queue string
	rung  chan struct{}
	due   time.Time // the earliest announced message; guarded by hub.mu
}

// Listen returns a bell for a queue. The caller closes it.
func (h *Hub) Listen(queue string) *Bell {
	b := &Bell{hub: h, queue: queue, rung: make(chan struct{}, 1)}
	h.mu.Lock()
	defer h.mu.Unlock()
	if h.bells == nil {
		h.bells = map[string]map[*Bell]struct{}{}
	}
	if h.bells[queue] == nil {
		h.bells[queue] = map[*Bell]struct{}{}
	}
	h.bells[queue][b] = struct{}{}
	return b
}

// Ring announces a message that becomes visible after the delay. Only the
// earliest announcement is kept; polling finds the later ones.
func (h *Hub) Ring(queue string, delay time.Duration) {
	due := time.Now().Add(delay)
	h.mu.Lock()
	defer h.mu.Unlock()
	for b := range h.bells[queue] {
		if b.due.IsZero() || due.Before(b.due) {
			b.due = due
			select {
			case b.rung <- struct{}{}:
			default:
			}
		}
	}
}

// Wait blocks until an announced message is due, which it reports, or until
// the limit passes or the context ends.
func (b *Bell) Wait(ctx context.Context, limit time.Duration) bool {
	end := time.Now().Add(limit)
	for {
		next, isDue := b.take(end)
		if isDue || !time.Now().Before(end) {
			return isDue
		}
		select {
		case <-b.rung:
		case <-time.After(time.Until(next)):
		case <-ctx.Done():
			return false
		}
	}
}

// take consumes a due announcement, or returns when to look again.
func (b *Bell) take(end time.Time) (next time.Time, isDue bool) {
	b.hub.mu.Lock()
	defer b.hub.mu.Unlock()
	if b.due.IsZero() || b.due.After(end) {
		return end, false
	}
	if b.due.After(time.Now()) {
		return b.due, false
	}
	b.due = time.Time{}
	return end, true
}

// Close stops listening.
func (b *Bell) Close() {
	b.hub.mu.Lock()
	defer b.hub.mu.Unlock()
	delete(b.hub.bells[b.queue], b)
	if len(b.hub.bells[b.queue]) == 0 {
		delete(b.hub.bells, b.queue)
	}
}
