package bustest

import (
	"cmp"
	"context"
	"slices"
)

// Yield is for goroutines of one process that wake together, which Go runs in any order.
func (s simulator) Yield(ctx context.Context, key string) { s.runOf(ctx).yield(key) }

// yield returns once every other goroutine waits. Unlike a call, it meets no fault.
func (r *run) yield(key string) {
	if r == nil {
		return
	}
	w, c := r.w, &call{run: r, key: key, turn: make(chan fault, 1)}
	w.mu.Lock()
	if w.isOver {
		w.mu.Unlock()
		return
	}
	w.yielded = append(w.yielded, c)
	w.poke()
	w.mu.Unlock()
	select {
	case <-c.turn:
	case <-w.ctx.Done():
	}
}

// resumeYielded lets one goroutine go on, and reports whether there was one. The caller
// holds the mutex.
func (w *World) resumeYielded() bool {
	if len(w.yielded) == 0 {
		return false
	}
	first := slices.MinFunc(w.yielded, func(a, b *call) int {
		return cmp.Or(cmp.Compare(a.run.rank, b.run.rank), cmp.Compare(a.key, b.key))
	})
	w.yielded = slices.DeleteFunc(w.yielded, func(c *call) bool { return c == first })
	first.turn <- noFault
	return true
}
