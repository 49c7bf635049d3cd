// Package rekey finds out which keys the stored data needs, and seals it anew with
// the first. One walk does both, and is safe beside running services.
package rekey

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Options say what a walk does.
type Options struct {
	// Reseal rewrites what is clear or under another key than the first.
	Reseal bool
	// Containers adds to the blob containers in which something has been sealed.
	Containers []string
	// Progress may be nil.
	Progress inspect.Progress
}

// walk is one pass over a back end.
type walk struct {
	*storage.Backend
	Options
	uses []ledger.KeyUse

	mu     sync.Mutex
	report Report
	// held counts by the id of the key, with "" for clear data.
	held map[string]*Counts
	// mayHide is set if a queue may hold delayed or leased messages that were not seen.
	mayHide bool
}

// Walk reads all rows, messages and blobs, and returns how they stand afterwards.
func Walk(ctx context.Context, b *storage.Backend, in *inspect.Inspector, o Options) (Report, error) {
	if b.Err != nil {
		return Report{}, b.Err
	}
	if o.Reseal && !b.Keys.IsSealing() {
		return Report{}, inspect.Invalid("there is no key to encrypt with: set SAGABUS_KEYS as the services do, without %q", seal.Standby)
	}
	w := &walk{Backend: b.Patient(), Options: o, held: map[string]*Counts{}}
	containers, err := w.namedContainers()
	if err != nil {
		return Report{}, err
	}
	services, err := in.Services(ctx)
	if err == nil {
		w.uses, err = ledger.KeyUses(ctx, w.Backend)
	}
	// Rows come first, since a message that waits in one may move to a queue as it is.
	if err == nil {
		err = w.rows(ctx, services)
	}
	if err == nil {
		err = w.queues(ctx, services)
	}
	if err == nil {
		err = w.blobs(ctx, containers)
	}
	if err == nil {
		w.uses, err = ledger.KeyUses(ctx, w.Backend) // a long walk has aged them
	}
	if err != nil {
		return Report{Resealed: w.report.Resealed}, err
	}
	return w.conclude(), nil
}

// places adds the names in which some key has sealed to the known ones.
func (w *walk) places(where ledger.Where, known []string) []string {
	for _, use := range w.uses {
		if use.Where == where && use.Name != "" {
			known = append(known, use.Name)
		}
	}
	slices.Sort(known)
	return slices.Compact(known)
}

// isStale reports whether this walk should rewrite what is under these keys.
func (w *walk) isStale(keys ...string) bool {
	return w.Reseal && slices.ContainsFunc(keys, func(key string) bool { return key != w.Keys.Current() })
}

// count notes one thing that needs these keys.
func (w *walk) count(one Counts, keys ...string) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, key := range slices.Compact(slices.Sorted(slices.Values(keys))) {
		if w.held[key] == nil {
			w.held[key] = &Counts{}
		}
		w.held[key].add(one)
	}
}

func (w *walk) countResealed(one Counts) {
	w.count(one, w.Keys.Current())
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report.Resealed.add(one)
}

// passOver notes why one thing stays as it is, or returns an error that would meet all others too.
func (w *walk) passOver(what string, err error) error {
	const mostProblems = 20
	if err == nil || !storage.IsRefusal(err) && !errors.Is(err, seal.ErrNoKey) {
		return err
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.report.Skipped++; len(w.report.Problems) < mostProblems {
		w.report.Problems = append(w.report.Problems, fmt.Sprintf("%s: %v", what, err))
	}
	return nil
}

func (w *walk) noteUnseen(format string, args ...any) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.report.Unseen = append(w.report.Unseen, fmt.Sprintf(format, args...))
}
