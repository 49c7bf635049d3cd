package failures

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// writeLimit is the longest that a write may hold up its messages.
	writeLimit = 10 * time.Second
	// restTime is how long changes are dropped after a write has failed. Handlers that
	// need no store must not slow down because it is gone.
	restTime = 30 * time.Second
)

// Writer makes the changes of one service's process. Whoever finds no write on its way
// makes the next for all who wait, so the more messages fail at once, the more share a
// write. Its memory is bounded by the messages in hand, and it has no goroutine.
type Writer struct {
	backend *storage.Backend
	// turn is held by whoever writes, and guards restUntil.
	turn      chan struct{}
	restUntil time.Time

	mu      sync.Mutex
	waiting []*waiter
}

type waiter struct {
	Change
	done chan struct{}
}

// NewWriter returns a writer for a back end with a store.
func NewWriter(b *storage.Backend) *Writer { return &Writer{backend: b, turn: make(chan struct{}, 1)} }

// Write returns once the change is stored or given up. A message waits for that before
// it goes back to its queue, or its next delivery could overtake the change.
func (w *Writer) Write(ctx context.Context, c Change) {
	own := &waiter{Change: c, done: make(chan struct{})}
	w.edit(func() { w.waiting = append(w.waiting, own) })
	defer w.edit(func() { w.waiting = slices.DeleteFunc(w.waiting, func(other *waiter) bool { return other == own }) })
	for ctx.Err() == nil {
		select {
		case <-own.done:
			return
		case <-ctx.Done():
		case w.turn <- struct{}{}:
			select {
			case <-own.done:
			default:
				w.writeNext(ctx)
			}
			<-w.turn
		}
	}
}

func (w *Writer) edit(f func()) {
	w.mu.Lock()
	defer w.mu.Unlock()
	f()
}

func (w *Writer) writeNext(ctx context.Context) {
	var batch []*waiter
	w.edit(func() { batch = slices.Clone(w.waiting[:min(len(w.waiting), changesPerWrite)]) })
	if !time.Now().Before(w.restUntil) {
		changes := make([]Change, len(batch))
		for i, waiter := range batch {
			changes[i] = waiter.Change
		}
		limited, cancel := context.WithTimeout(ctx, writeLimit)
		defer cancel()
		if err := w.apply(limited, changes); ctx.Err() != nil {
			return // the next in line writes the others' changes
		} else if err != nil {
			w.restUntil = time.Now().Add(restTime)
			w.backend.Logger.Warn("failures cannot be recorded for now, so the dashboard may miss some; their messages are not affected", "error", err)
		}
	}
	w.edit(func() {
		w.waiting = slices.DeleteFunc(w.waiting, func(other *waiter) bool { return slices.Contains(batch, other) })
	})
	for _, waiter := range batch {
		close(waiter.done)
	}
}

// apply gives up only the changes whose own rows cannot be read. Its error concerns the store.
func (w *Writer) apply(ctx context.Context, changes []Change) error {
	err := Apply(ctx, w.backend, changes...)
	if !storage.IsRefusal(err) && !errors.Is(err, seal.ErrNoKey) && !errors.Is(err, ledger.ErrNewerFormat) {
		return err
	}
	if len(changes) == 1 {
		w.backend.Logger.Warn("a failure cannot be recorded, so the dashboard may miss it; its message is not affected", "error", err)
		return nil
	}
	for one := range slices.Chunk(changes, 1) {
		if err := w.apply(ctx, one); err != nil {
			return err
		}
	}
	return nil
}
