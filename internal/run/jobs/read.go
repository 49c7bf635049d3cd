package jobs

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/transport"
)

// Read returns a job with the data of its input and output.
func (q Queue) Read(ctx context.Context, id string) (*State, error) {
	s, err := q.find(ctx, id)
	if err != nil {
		return nil, err
	}
	if s.Status == Pending {
		listing, err := q.shard(id).Load(ctx, s.listingKey())
		// A listing that is gone belongs to a job that has only just finished.
		if listing.IsLocked() || !listing.Exists() {
			s.Status = Running
		}
		return s, err
	}
	return s, q.fetchResult(ctx, s)
}

// Finished returns a job that is completed or poisoned, and nil for any other.
func (q Queue) Finished(ctx context.Context, id string) (*State, error) {
	s, err := q.find(ctx, id)
	if err != nil || s.Status == Pending {
		return nil, err
	}
	return s, q.fetchResult(ctx, s)
}

func (q Queue) fetchResult(ctx context.Context, s *State) error {
	err := errors.Join(q.fetch(ctx, &s.Input), q.fetch(ctx, &s.Output))
	switch {
	case !errors.Is(err, claimcheck.ErrNotFound):
		return err
	case s.Status == Completed:
		return fmt.Errorf("%s: %w", s.ID, ErrNotFound) // housekeeping is halfway through it
	}
	return nil // a poisoned job shows without its input
}

func listings(status Status) (from, to string) { return ledger.Under(ledger.Job, string(status)) }

// List returns a page of finished jobs, oldest first, and the next one's cursor.
func (q Queue) List(ctx context.Context, status Status, cursor string, limit int) (page []*State, next string, err error) {
	if !q.HasStore() {
		return nil, "", q.NeedStore()
	}
	prefix, to := listings(status)
	from := prefix
	if strings.TrimSpace(cursor) != "" {
		if from, err = ledger.Resume(cursor, prefix); err != nil {
			return nil, "", err
		}
	}
	rows, err := ledger.First(ctx, ledger.All(q.Backend, q.Name), from, to, limit+1)
	if err != nil {
		return nil, "", err
	}
	if len(rows) > limit {
		rows = rows[:limit]
		next = ledger.Cursor(rows[limit-1].Key)
	}
	page, err = q.readListed(ctx, rows)
	return page, next, err
}

// readListed leaves out the jobs that have moved on since they were listed.
func (q Queue) readListed(ctx context.Context, rows []ledger.Listed) ([]*State, error) {
	states := make([]*State, len(rows))
	reads, ctx := errgroup.WithContext(ctx)
	reads.SetLimit(q.Parallel)
	for i, row := range rows {
		reads.Go(func() error {
			s, err := q.Finished(ctx, row.Key[strings.LastIndex(row.Key, ":")+1:])
			if errors.Is(err, ErrNotFound) {
				return nil
			}
			if s != nil && s.listingKey() == row.Key {
				states[i] = s
			}
			return err
		})
	}
	if err := reads.Wait(); err != nil {
		return nil, err
	}
	return slices.DeleteFunc(states, func(s *State) bool { return s == nil }), nil
}

// Counts returns the number of jobs with each status.
func (q Queue) Counts(ctx context.Context) (map[Status]int, error) {
	if !q.HasStore() {
		return q.countMessages(ctx)
	}
	// One scan, which "completed", "pending" and "poisoned" span by their spelling.
	from, _ := listings(Completed)
	_, to := listings(Poisoned)
	counts := map[Status]int{}
	for row, err := range ledger.Scan(ctx, ledger.All(q.Backend, q.Name), from, to, ledger.PageSize) {
		switch {
		case err != nil:
			return nil, err
		case row.IsLocked():
			counts[Running]++
		default:
			counts[Status(ledger.Parts(row.Key)[1])]++
		}
	}
	return counts, nil
}

func (q Queue) countMessages(ctx context.Context) (map[Status]int, error) {
	counts := map[Status]int{}
	for status, queue := range map[Status]string{Pending: q.Name, Poisoned: q.poisonQueue()} {
		n, err := q.Transport.Count(ctx, q.Queue(queue))
		if err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
			return nil, err
		}
		counts[status] = n.Total
	}
	return counts, nil
}
