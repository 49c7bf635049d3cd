package pgdb

import (
	"context"
	"runtime"
	"slices"
	"sync"
)

// A batch stays small enough that it holds up nobody for long.
const (
	maxBatchCalls = 512
	maxBatchBytes = 4 << 20
)

// lane merges concurrent calls. It flushes one batch at a time, and whatever
// arrives meanwhile forms the next, so a lone call waits for nothing. An idle
// lane has no goroutine.
type lane[T any] struct {
	// flush handles a batch, and leaves any results in its items.
	flush func([]T) error

	mu        sync.Mutex
	waiting   []*ticket[T]
	isRunning bool
}

type ticket[T any] struct {
	ctx   context.Context
	item  T
	bytes int
	// rows are those that no other call of the batch may touch.
	rows []string
	done chan error
}

// do returns the error of the flush or of the context. After an error the item
// may still be in use.
func (l *lane[T]) do(ctx context.Context, item T, bytes int, rows []string) error {
	t := &ticket[T]{ctx, item, bytes, rows, make(chan error, 1)}
	l.mu.Lock()
	if l.waiting = append(l.waiting, t); !l.isRunning {
		l.isRunning = true
		go l.drain()
	}
	l.mu.Unlock()
	select {
	case err := <-t.done:
		return err
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (l *lane[T]) drain() {
	for {
		runtime.Gosched() // lets callers that are ready join this batch
		batch := l.next()
		if len(batch) == 0 {
			return
		}
		l.run(batch)
	}
}

func (l *lane[T]) run(batch []*ticket[T]) {
	items := make([]T, len(batch))
	for i, t := range batch {
		items[i] = t.item
	}
	err := l.flush(items)
	// The classes of bad data and of exceeded limits are the fault of one call.
	if len(batch) > 1 && (hasCode(err, "22") || hasCode(err, "23") || hasCode(err, "54")) {
		l.run(batch[:len(batch)/2])
		l.run(batch[len(batch)/2:])
		return
	}
	for _, t := range batch {
		t.done <- err
	}
}

// next takes a batch, or stops the lane if there is none.
func (l *lane[T]) next() (batch []*ticket[T]) {
	l.mu.Lock()
	defer l.mu.Unlock()
	bytes, taken := 0, map[string]bool{}
	l.waiting = slices.DeleteFunc(l.waiting, func(t *ticket[T]) bool {
		switch {
		case len(batch) == maxBatchCalls || bytes >= maxBatchBytes:
			return false
		case t.ctx.Err() != nil:
			return true
		case slices.ContainsFunc(t.rows, func(row string) bool { return taken[row] }):
			return false
		}
		for _, row := range t.rows {
			taken[row] = true
		}
		batch, bytes = append(batch, t), bytes+t.bytes
		return true
	})
	l.isRunning = len(batch) > 0
	return batch
}
