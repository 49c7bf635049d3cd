package worker

import (
	"container/list"
	"sync"
	"time"
)

// runningCode holds the start of each call of users' code that has not returned,
// oldest first.
type runningCode struct {
	mu     sync.Mutex
	starts list.List
}

func (r *runningCode) begin() *list.Element {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.starts.PushBack(time.Now())
}

func (r *runningCode) end(call *list.Element) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.starts.Remove(call)
}

// BusySince returns when the longest running handler began, or zero if none runs. A
// handler that was given up on counts until it returns.
func (w *Worker) BusySince() time.Time {
	w.running.mu.Lock()
	defer w.running.mu.Unlock()
	if oldest := w.running.starts.Front(); oldest != nil {
		return oldest.Value.(time.Time)
	}
	return time.Time{}
}
