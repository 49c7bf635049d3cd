package sqlitedb

import (
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

// lockPoll is the pause between tries while another process writes.
const lockPoll = 250 * time.Microsecond

type request struct {
	ctx        context.Context
	durability Durability
	apply      func(*Conn) error
	done       chan error
}

// writer commits all waiting requests in one transaction, so that they share
// one flush to disk.
type writer struct {
	mu       sync.Mutex
	inbox    []*request
	stopping bool

	arrived chan struct{}
	stopped chan struct{}

	// Only the writer's goroutine uses the rest.
	tx      *transactor
	waiting []*request
	alone   int // how many of the first waiting requests get a transaction each
}

func startWriter(path string, c *Conn) *writer {
	w := &writer{arrived: make(chan struct{}, 1), stopped: make(chan struct{}), tx: newTransactor(path, c)}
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
	w.mu.Unlock()
	w.signal()
	return <-r.done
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
		runtime.Gosched() // callers that were just answered can join the next group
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

func (w *writer) commitNext() error {
	group := w.waiting
	if w.alone > 0 {
		group = group[:1]
	}
	durable := slices.ContainsFunc(group, func(r *request) bool { return r.durability == Durable })
	err := w.tx.run(Durability(durable), func(c *Conn) error {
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
	}
	return err
}

func (w *writer) answer(n int, err error) {
	for _, r := range w.waiting[:n] {
		r.done <- err
	}
	w.waiting = slices.Delete(w.waiting, 0, n)
}
