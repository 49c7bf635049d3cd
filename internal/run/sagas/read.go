package sagas

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Read returns the instance's current or last run, or nil. It takes no lock.
func (i Instance) Read(ctx context.Context) (*State, error) {
	for {
		record, err := i.Load(ctx, i.stateKey())
		if err != nil || record.IsEmpty() || isErased(record) {
			return nil, err
		}
		state, err := i.stateOf(ctx, record)
		if isFinished(record) && errors.Is(err, claimcheck.ErrNotFound) {
			return nil, nil // housekeeping is halfway through it
		}
		if !errors.Is(err, ledger.ErrBusy) {
			return state, err
		}
	}
}

// Query selects runs of one saga. Zero times leave that end open.
type Query struct {
	Statuses                    []Status
	StartedAfter, StartedBefore time.Time
	Limit                       int
	Cursor                      string
}

// List returns a page of runs, oldest first, and the cursor of the next page.
func List(ctx context.Context, b *storage.Backend, service, saga string, q Query) (page []*State, next string, err error) {
	rows, err := listRows(ctx, b, service, saga, q)
	if err != nil {
		return nil, "", err
	}
	if len(rows) > q.Limit {
		rows = rows[:q.Limit]
		next = ledger.Cursor(rows[q.Limit-1].Position)
	}
	page = make([]*State, len(rows))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(16)
	for n, row := range rows {
		reads.Go(func() error {
			state, err := row.Read(ctx)
			// The key may have moved on to another status.
			if state != nil && slices.Contains(q.Statuses, state.Status) {
				page[n] = state
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, "", err
	}
	return slices.DeleteFunc(page, func(s *State) bool { return s == nil }), next, nil
}

func listRows(ctx context.Context, b *storage.Backend, service, saga string, q Query) ([]Entry, error) {
	first, end, err := q.positions()
	if err != nil || first >= end {
		return nil, err
	}
	var rows []Entry
	for _, status := range q.Statuses {
		prefix, _ := ledger.Under(ledger.Listing, saga, string(status))
		records, err := ledger.First(ctx, ledger.All(b, service), prefix+first, prefix+end, q.Limit+1)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			if e, ok := entryAt(b, service, saga, status, record.Key[len(prefix):]); ok {
				rows = append(rows, e)
			}
		}
	}
	slices.SortFunc(rows, func(a, b Entry) int { return strings.Compare(a.Position, b.Position) })
	// A run that changed its status meanwhile is there twice.
	return slices.CompactFunc(rows, func(a, b Entry) bool { return a.Position == b.Position }), nil
}

func (q Query) positions() (first, end string, err error) {
	first, end = "0", "~"
	if !q.StartedAfter.IsZero() {
		first = ledger.Stamp(q.StartedAfter.Add(time.Microsecond))
	}
	if !q.StartedBefore.IsZero() {
		end = ledger.Stamp(q.StartedBefore)
	}
	if q.Cursor == "" {
		return first, end, nil
	}
	from, err := ledger.Resume(q.Cursor, "")
	return max(first, from), end, err
}

// Names returns the sagas that a service has stored runs of.
func Names(ctx context.Context, b *storage.Backend, service string) ([]string, error) {
	var found []string
	for _, shard := range ledger.All(b, service) {
		for from, to := ledger.Under(ledger.Listing); ; {
			records, err := shard.Tolerant().List(ctx, from, to, 1)
			if err != nil {
				return nil, err
			}
			if len(records) == 0 {
				break
			}
			name := ledger.Parts(records[0].Key)[1]
			found = append(found, name)
			_, from = ledger.Under(ledger.Listing, name)
		}
	}
	slices.Sort(found)
	return slices.Compact(found), nil
}

// PartQuery selects a page of one join's parts.
type PartQuery struct {
	OnlyFailed bool
	Limit      int
	Cursor     string
}

// Parts returns the parts that the run has heard of, in the order of their forks, and the
// cursor of the next page.
func (i Instance) Parts(ctx context.Context, run string, j Join, q PartQuery) (parts []Part, next string, err error) {
	kind := partRows
	if q.OnlyFailed {
		kind = failedRows
	}
	prefix, to := ledger.Under(family{i, run}.key(kind, ordinal(j.Number)))
	from := ""
	if q.Cursor != "" {
		if from, err = ledger.Resume(q.Cursor, ""); err != nil {
			return nil, "", err
		}
	}
	for record, err := range ledger.Scan(ctx, []ledger.Shard{i.Shard}, prefix+from, to, min(q.Limit+1, maxFailed)) {
		var part Part
		if err == nil {
			err = record.Decode(&part)
		}
		if err != nil {
			return nil, "", err
		}
		if len(parts) == q.Limit {
			return parts, ledger.Cursor(ordinal(parts[q.Limit-1].Index)), nil
		}
		parts = append(parts, part)
	}
	return parts, "", nil
}

// Key returns the instance's key as its user wrote it. A long one is known only while a run is stored.
func (i Instance) Key(ctx context.Context) (string, error) {
	if key, isKnown := ledger.Unescape(i.ID); isKnown {
		return key, nil
	}
	state, err := i.Read(ctx)
	if state == nil {
		return "", err
	}
	return string(state.Key), nil
}
