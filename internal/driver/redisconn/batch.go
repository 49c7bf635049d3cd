package redisconn

import (
	"context"
	"runtime"
	"sync"
)

// A batch stays small enough that it holds up no other client of the server.
const (
	maxBatchItems = 256
	maxBatchBytes = 2 << 20
)

// Batcher merges concurrent calls. Each lane flushes one batch at a time, in
// order, and whatever arrives meanwhile forms the next, so a lone call waits
// for nothing. An idle lane has no goroutine.
type Batcher[T any] struct {
	// Flush handles a batch, and leaves any results in its items.
	Flush func(lane string, items []T) error

	mu    sync.Mutex
	lanes map[string][]*Ticket[T]
}

// Ticket is an item's place in a lane.
type Ticket[T any] struct {
	ctx   context.Context
	item  T
	bytes int
	done  chan error
}

// Add queues an item. It is left out if its context ends before its turn.
func (b *Batcher[T]) Add(ctx context.Context, lane string, item T, bytes int) *Ticket[T] {
	t := &Ticket[T]{ctx, item, bytes, make(chan error, 1)}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.lanes == nil {
		b.lanes = map[string][]*Ticket[T]{}
	}
	waiting, running := b.lanes[lane]
	b.lanes[lane] = append(waiting, t)
	if !running {
		go b.drain(lane)
	}
	return t
}

// Wait returns the error of the flush or of the context. After an error the
// item may still be in use, so the caller must not touch it.
func (t *Ticket[T]) Wait() error {
	select {
	case err := <-t.done:
		return err
	case <-t.ctx.Done():
		return t.ctx.Err()
	}
}

func (b *Batcher[T]) drain(lane string) {
	for {
		runtime.Gosched() // lets callers that are ready join this batch
		tickets := b.next(lane)
		if len(tickets) == 0 {
			return
		}
		items := make([]T, len(tickets))
		for i, t := range tickets {
			items[i] = t.item
		}
		err := b.Flush(lane, items)
		for _, t := range tickets {
			t.done <- err
		}
	}
}

// next takes a batch, or closes the lane if there is none.
func (b *Batcher[T]) next(lane string) (batch []*Ticket[T]) {
	b.mu.Lock()
	defer b.mu.Unlock()
	waiting := b.lanes[lane]
	for bytes := 0; len(waiting) > 0 && len(batch) < maxBatchItems && bytes < maxBatchBytes; waiting = waiting[1:] {
		if t := waiting[0]; t.ctx.Err() == nil {
			batch, bytes = append(batch, t), bytes+t.bytes
		}
		waiting[0] = nil
	}
	if b.lanes[lane] = waiting; len(batch) == 0 {
		delete(b.lanes, lane)
	}
	return batch
}
