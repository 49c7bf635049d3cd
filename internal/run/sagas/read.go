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

// listed is a row of the listing index. Its position orders it among statuses.
type listed struct{ position, id, run string }

// List returns a page of runs, oldest first, and the cursor of the next page.
func List(ctx context.Context, b *storage.Backend, service, saga string, q Query) (page []*State, next string, err error) {
	rows, err := listRows(ctx, b, service, saga, q)
	if err != nil {
		return nil, "", err
	}
	if len(rows) > q.Limit {
		rows = rows[:q.Limit]
		next = ledger.Cursor(rows[q.Limit-1].position)
	}
	page = make([]*State, len(rows))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(16)
	for n, row := range rows {
		reads.Go(func() error {
			state, err := Locate(b, service, saga, row.id).Read(ctx)
			// The key may have moved on to another status or run.
			if state != nil && state.Run == row.run && slices.Contains(q.Statuses, state.Status) {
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

func listRows(ctx context.Context, b *storage.Backend, service, saga string, q Query) ([]listed, error) {
	first, end, err := q.positions()
	if err != nil || first >= end {
		return nil, err
	}
	var rows []listed
	for _, status := range q.Statuses {
		prefix, _ := ledger.Under(ledger.Listing, saga, string(status))
		records, err := ledger.First(ctx, ledger.All(b, service), prefix+first, prefix+end, q.Limit+1)
		if err != nil {
			return nil, err
		}
		for _, record := range records {
			position := strings.TrimPrefix(record.Key, prefix)
			if parts := ledger.Parts(position); len(parts) == 3 {
				rows = append(rows, listed{position: position, id: parts[1], run: parts[2]})
			}
		}
	}
	slices.SortFunc(rows, func(a, b listed) int { return strings.Compare(a.position, b.position) })
	return slices.Compact(rows), nil // a run that changed its status meanwhile is there twice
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
