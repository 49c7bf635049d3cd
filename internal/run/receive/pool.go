package receive

import (
	"runtime"
	"sync"
)

// pool runs each task on a goroutine at once, and keeps the goroutine for later
// tasks: growing a new stack costs a tenth of a short handler's whole delivery.
type pool struct {
	running *sync.WaitGroup
	idle    chan func()
}

func newPool(running *sync.WaitGroup) pool { return pool{running, make(chan func())} }

func (p pool) do(task func()) {
	select {
	case p.idle <- task:
	default:
		p.running.Go(func() { p.work(task) })
	}
}

func (p pool) work(first func()) {
	// The collector halves a stack that is three quarters empty, as it is between tasks.
	var ballast [4 << 10]byte
	first()
	for task := range p.idle {
		task()
	}
	runtime.KeepAlive(&ballast)
}

// close lets each goroutine end after its task. No task may follow.
func (p pool) close() { close(p.idle) }
