package worker

import (
	"context"
	"runtime"
	"runtime/metrics"
	"sync"

	"golang.org/x/sync/semaphore"
)

const (
	// bodyCopies is how often a large body is on the heap while it is handled: as the
	// pieces of its download, as a whole, and as the decoded message.
	bodyCopies = 3
	// minGarbage is the least garbage that is worth a collection of its own.
	minGarbage = 16 << 20
)

// MemoryBudget bounds what large messages add to the heap. Go would let their garbage
// grow to the size of the live heap, so the budget counts that too, and has it collected.
type MemoryBudget struct {
	limit int64
	free  *semaphore.Weighted

	mu            sync.Mutex
	held, garbage int64
}

// NewMemoryBudget returns a budget of so many bytes.
func NewMemoryBudget(bytes int64) *MemoryBudget {
	return &MemoryBudget{limit: bytes, free: semaphore.NewWeighted(bytes)}
}

// share is what a body takes. One that is too large takes all, and so runs alone.
func (b *MemoryBudget) share(bodySize int) int64 {
	size := max(int64(bodySize), 0)
	if size > b.limit/bodyCopies {
		return b.limit
	}
	return size * bodyCopies
}

func (b *MemoryBudget) tryAcquire(bodySize int) bool {
	ok := b.free.TryAcquire(b.share(bodySize))
	if ok {
		b.admit(bodySize)
	}
	return ok
}

func (b *MemoryBudget) acquire(ctx context.Context, bodySize int) error {
	err := b.free.Acquire(ctx, b.share(bodySize))
	if err == nil {
		b.admit(bodySize)
	}
	return err
}

func (b *MemoryBudget) admit(bodySize int) {
	b.mu.Lock()
	b.held += b.share(bodySize)
	isOver := b.garbage >= minGarbage && b.garbage > b.limit-b.held
	if isOver {
		b.garbage = 0
	}
	b.mu.Unlock()
	if isOver || b.isOversize(bodySize) {
		b.collect()
	}
}

// beforeCopy makes room for another copy of a body whose copies do not all fit.
func (b *MemoryBudget) beforeCopy(bodySize int) {
	if b.isOversize(bodySize) {
		b.collect()
	}
}

func (b *MemoryBudget) isOversize(bodySize int) bool {
	return bodySize >= minGarbage && b.share(bodySize) == b.limit
}

func (b *MemoryBudget) release(bodySize int) {
	share := b.share(bodySize)
	b.mu.Lock()
	b.held, b.garbage = b.held-share, b.garbage+share
	b.mu.Unlock()
	b.free.Release(share)
}

// collect leaves a program alone whose own data is so large that a collection would
// cost more than the messages did.
func (b *MemoryBudget) collect() {
	scanned := []metrics.Sample{{Name: "/gc/scan/heap:bytes"}}
	if metrics.Read(scanned); scanned[0].Value.Uint64()/4 <= uint64(b.limit) {
		runtime.GC()
	}
}
