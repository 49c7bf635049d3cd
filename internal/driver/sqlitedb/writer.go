package sqlitedb

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

const (
	// lockPoll is the pause between tries while another process writes.
	lockPoll = 250 * time.Microsecond
	// minHeadStart is how many volatile requests are worth a transaction of their own.
	minHeadStart = 8
)

type request struct {
	ctx        context.Context
	durability Durability
	apply      func(*Conn) error
	done       chan error
}

// writer commits all waiting requests in one transaction, so that they share
// one flush to disk.
type writer struct {
	mu        sync.Mutex
	inbox     []*request
	stopping  bool
	submitted int

	arrived chan struct{}
	stopped chan struct{}

	// Only the writer's goroutine uses the rest.
	tx      *transactor
	waiting []*request
	alone   int // how many of the first waiting requests get a transaction each
	// owesFlush means that durable requests have let others go first.
	owesFlush bool
}

func startWriter(tx *transactor) *writer {
	w := &writer{arrived: make(chan struct{}, 1), stopped: make(chan struct{}), tx: tx}
	go w.run()
	return w
}

// submit leaves watching the context to the writer, so that apply never runs
// after its caller has returned.
func (w *writer) submit(r *request) error {
	w.mu.Lock()
	if w.stopping {
		w.mu.Unlock()
		return ErrClosed
	}
	w.inbox = append(w.inbox, r)
	w.submitted++
	w.mu.Unlock()
	w.signal()
	return <-r.done
}

// requests returns how many writes this process has asked for so far.
func (w *writer) requests() int {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.submitted
}

func (w *writer) signal() {
	select {
	case w.arrived <- struct{}{}:
	default:
	}
}

func (w *writer) stop() error {
	w.mu.Lock()
	w.stopping = true
	w.mu.Unlock()
	w.signal()
	<-w.stopped
	return w.tx.close()
}

func (w *writer) run() {
	defer close(w.stopped)
	for w.gather() {
		if len(w.waiting) == 0 {
			w.tx.leaveLine()
			<-w.arrived
		} else if errors.Is(w.commitNext(), errLocked) {
			time.Sleep(lockPoll)
		}
		if !w.owesFlush {
			runtime.Gosched() // callers that were just answered can join the next group
		}
	}
	w.answer(len(w.waiting), ErrClosed)
}

// gather takes in new requests and answers the cancelled ones. It tells
// whether the writer is to go on.
func (w *writer) gather() bool {
	w.mu.Lock()
	w.waiting = append(w.waiting, w.inbox...)
	clear(w.inbox)
	w.inbox = w.inbox[:0]
	stopping := w.stopping
	w.mu.Unlock()

	w.waiting = slices.DeleteFunc(w.waiting, func(r *request) bool {
		err := r.ctx.Err()
		if err != nil {
			r.done <- err
		}
		return err != nil
	})
	w.alone = min(w.alone, len(w.waiting))
	return !stopping
}

func isDurable(r *request) bool { return r.durability == Durable }

// nextGroup returns the first of the waiting requests. It lets volatile ones go
// ahead, once, so that their callers work while the others are flushed.
func (w *writer) nextGroup() []*request {
	if w.alone > 0 {
		return w.waiting[:1]
	}
	var volatile, durable []*request
	for _, r := range w.waiting {
		if isDurable(r) {
			durable = append(durable, r)
		} else {
			volatile = append(volatile, r)
		}
	}
	if w.owesFlush || len(volatile) < minHeadStart {
		return w.waiting
	}
	w.waiting = append(volatile, durable...)
	return w.waiting[:len(volatile)]
}

func (w *writer) commitNext() error {
	group := w.nextGroup()
	err := w.tx.run(Durability(slices.ContainsFunc(group, isDurable)), func(c *Conn) error {
		for _, r := range group {
			if err := r.apply(c); err != nil {
				return err
			}
		}
		return nil
	})
	switch {
	case errors.Is(err, errLocked):
	case err != nil && len(group) > 1:
		w.alone = len(group)
	default:
		w.alone = max(w.alone-1, 0)
		w.answer(len(group), err)
		w.owesFlush = slices.ContainsFunc(w.waiting, isDurable)
	}
	return err
}

func (w *writer) answer(n int, err error) {
	for _, r := range w.waiting[:n] {
		r.done <- err
	}
	w.waiting = slices.Delete(w.waiting, 0, n)
}
