package jobs

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
)

// A listing's time is taken before its write, on a worker's clock, so rows do not
// appear in order. Each look goes back a little, and now and then one goes back
// as far as a write can take.
const (
	usualLag  = time.Second
	worstLag  = time.Minute
	deepEvery = 15 * time.Second
	watchPage = 100
)

// Watcher finds each job that finishes, once.
type Watcher struct {
	jobs                  Queue
	since, last, lastDeep time.Time
	// seen holds the listings that a later look may meet again.
	seen map[string]time.Time
}

// Watch returns a watcher of the jobs that finish from the given time on.
func (q Queue) Watch(since time.Time) *Watcher {
	return &Watcher{jobs: q, since: since, last: since, lastDeep: since, seen: map[string]time.Time{}}
}

// Look shows each new job to visit, until that returns false. After an error it
// can be called again.
func (w *Watcher) Look(ctx context.Context, visit func(*State) bool) error {
	if !w.jobs.HasStore() {
		return w.jobs.NeedStore()
	}
	now := time.Now()
	from, isDeep := w.last.Add(-usualLag), now.Sub(w.lastDeep) >= deepEvery
	if isDeep {
		from = w.lastDeep.Add(-worstLag)
	}
	if from.Before(w.since) {
		from = w.since
	}
	for _, status := range []Status{Completed, Poisoned} {
		if goOn, err := w.scan(ctx, status, from, visit); err != nil || !goOn {
			return err
		}
	}
	if w.last = now; isDeep {
		w.lastDeep = now
		maps.DeleteFunc(w.seen, func(_ string, at time.Time) bool { return at.Before(now.Add(-worstLag - usualLag)) })
	}
	return nil
}

func (w *Watcher) scan(ctx context.Context, status Status, since time.Time, visit func(*State) bool) (goOn bool, err error) {
	prefix, to := listings(status)
	for from := prefix + ledger.Stamp(since); from != ""; {
		rows, err := ledger.First(ctx, ledger.All(w.jobs.Backend, w.jobs.Name), from, to, watchPage)
		if err != nil {
			return false, err
		}
		if from = ""; len(rows) == watchPage {
			from = ledger.After(rows[watchPage-1].Key)
		}
		states, err := w.jobs.readListed(ctx, slices.DeleteFunc(rows, func(row ledger.Listed) bool { return !w.seen[row.Key].IsZero() }))
		if err != nil {
			return false, err
		}
		for _, s := range states {
			if w.seen[s.listingKey()] = s.Since; !visit(s) {
				return false, nil
			}
		}
	}
	return true, nil
}
