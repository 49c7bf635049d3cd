package history

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// linger lets records gather, so that a busy service writes many at once.
	linger = 250 * time.Millisecond
	// maxPending bounds the bytes that wait, beside those being written.
	maxPending = 8 << 20
	writeLimit = 30 * time.Second
	// flushPatience is what a host's call, and closePatience what a stop, may wait.
	flushPatience = 2 * time.Second
	closePatience = 5 * time.Second
	warnInterval  = time.Minute
)

var errBehind = errors.New("the store takes records more slowly than they come")

// writer stores records in the background, one batch at a time. It has a
// goroutine only while there is something to write.
type writer struct {
	*filer
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup

	mu sync.Mutex
	// pending is gathering, and writing is on its way. Each may be nil.
	pending, writing *batch
	isRunning        bool
	// isBehind spares messages the wait for a store that has just kept one waiting.
	isBehind bool
	lost     int
	warnedAt time.Time
}

type batch struct {
	entries []entry
	size    int
	// hurry ends the lingering.
	hurry, done chan struct{}
}

func newWriter(b *storage.Backend, s Settings) *writer {
	w := &writer{filer: newFiler(b, s)}
	w.ctx, w.cancel = context.WithCancel(context.Background())
	return w
}

func newProcessID() string { return rand.Text()[:10] }

// add never waits. It drops a record that there is no room for.
func (w *writer) add(r Record) {
	e, err := w.encode(r)
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.ctx.Err() != nil {
		return // a handler has outlived the stop
	}
	if err != nil || w.pending != nil && w.pending.size+e.size > maxPending {
		w.lose(1, cmp.Or(err, errBehind))
		return
	}
	if w.pending == nil {
		w.pending = &batch{hurry: make(chan struct{}, 1), done: make(chan struct{})}
	}
	w.pending.entries, w.pending.size = append(w.pending.entries, e), w.pending.size+e.size
	if w.pending.size > maxPending/4 {
		w.pending.hasten()
	}
	if !w.isRunning {
		w.isRunning = true
		first := w.pending
		w.running.Go(func() { w.run(first) })
	}
}

func (b *batch) hasten() {
	select {
	case b.hurry <- struct{}{}:
	default:
	}
}

func (w *writer) run(b *batch) {
	for b != nil {
		select {
		case <-b.hurry:
		case <-time.After(linger):
		case <-w.ctx.Done():
		}
		w.mu.Lock()
		w.pending, w.writing = nil, b
		w.mu.Unlock()
		b = w.write(b)
	}
}

// write returns the next batch, if there is one.
func (w *writer) write(b *batch) *batch {
	ctx, cancel := context.WithTimeout(w.ctx, writeLimit)
	defer cancel()
	began := time.Now()
	lost, err := w.file(ctx, b.entries)

	w.mu.Lock()
	defer w.mu.Unlock()
	if err != nil {
		w.lose(lost, err)
	}
	close(b.done)
	w.isBehind = err != nil || time.Since(began) > flushPatience
	w.writing, w.isRunning = nil, w.pending != nil
	return w.pending
}

// lose keeps an outage from flooding the log.
func (w *writer) lose(records int, cause error) {
	if w.lost += records; time.Since(w.warnedAt) >= warnInterval {
		w.warn(cause)
	}
}

func (w *writer) warn(cause error) {
	w.backend.Logger.Warn("history records were dropped; their messages are not affected", "records", w.lost, "error", cause)
	w.lost, w.warnedAt = 0, time.Now()
}

// Flush waits briefly for the records so far to be stored, for a process that
// may end at any moment. It does not wait for a store that is slow or failing.
func (w *writer) Flush(ctx context.Context) {
	last, isBehind := w.hastenAll()
	if !isBehind && !last.await(ctx, flushPatience) && ctx.Err() == nil {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.isBehind = w.isRunning
	}
}

func (w *writer) hastenAll() (last *batch, isBehind bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.pending != nil {
		w.pending.hasten()
	}
	return cmp.Or(w.pending, w.writing), w.isBehind
}

func (b *batch) await(ctx context.Context, patience time.Duration) bool {
	if b == nil {
		return true
	}
	select {
	case <-b.done:
		return true
	case <-time.After(patience):
	case <-ctx.Done():
	}
	return false
}

// Close stores what is pending, or gives up after a few seconds.
func (w *writer) Close(ctx context.Context) {
	last, _ := w.hastenAll()
	last.await(ctx, closePatience)
	w.mu.Lock()
	w.cancel()
	w.mu.Unlock()
	w.running.Wait()
	if w.lost > 0 {
		w.warn(errors.New("the store was slow or failing before the service stopped"))
	}
}
