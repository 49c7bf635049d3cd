package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Resend dispatches the sends of a handled mark.
type Resend func(ctx context.Context, s Shard, markKey string) error

// Purge deletes what expired before the cutoff. It is safe to interrupt, and to
// run in several processes at once. An expiry that meets a refusal or a row in
// use stays, is reported, and does not hold up the rest.
func (s Shard) Purge(ctx context.Context, cutoff time.Time, resend Resend) error {
	from, to := dueRange(cutoff)
	var refusal, busy error
	err := s.Pages(ctx, from, to, func(page []Record) error {
		// Resends come first, since a later expiry of the page may take their blob.
		expiries, refusals := make([]Expiry, len(page)), make([]error, len(page))
		for i, record := range page {
			err := record.Decode(&expiries[i])
			if err == nil && expiries[i].Outbox != "" && resend != nil {
				err = resend(ctx, s, expiries[i].Outbox)
			}
			if refusals[i] = err; err != nil && !storage.IsRefusal(err) {
				return err
			}
		}
		deletions := make([][]persistence.Op, len(page))
		err := s.sideBySide(ctx, len(page), func(i int) error {
			if refusals[i] == nil {
				deletions[i], refusals[i] = s.prepare(ctx, page[i], expiries[i])
			}
			if storage.IsRefusal(refusals[i]) {
				return nil
			}
			return refusals[i]
		})
		if err != nil {
			return err
		}
		refusal = cmp.Or(refusal, cmp.Or(refusals...))
		writes := pack(deletions)
		outcomes := make([]error, len(writes))
		err = s.sideBySide(ctx, len(writes), func(i int) error {
			if outcomes[i] = s.deleteRows(ctx, writes[i]); errors.Is(outcomes[i], ErrBusy) {
				return nil
			}
			return outcomes[i]
		})
		busy = cmp.Or(busy, cmp.Or(outcomes...))
		return err
	})
	return cmp.Or(err, refusal, busy)
}

// sideBySide gives a lone shard the concurrency that many have between them, or a
// busy service would write faster than it deletes. No call begins after an error.
func (s Shard) sideBySide(ctx context.Context, n int, do func(i int) error) error {
	calls, going := errgroup.WithContext(ctx)
	calls.SetLimit(int(maxShards / shardCount(s.Backend)))
	for i := range n {
		calls.Go(func() error {
			if err := going.Err(); err != nil {
				return err
			}
			return do(i)
		})
	}
	return calls.Wait()
}

// pack fills writes with the deletions of whole expiries.
func pack(deletions [][]persistence.Op) (writes [][]persistence.Op) {
	var write []persistence.Op
	for _, ops := range deletions {
		if len(write)+len(ops) > persistence.MaxOps || overlap(write, ops) {
			writes, write = append(writes, write), nil
		}
		write = append(write, ops...)
	}
	return append(writes, write)
}

func overlap(a, b []persistence.Op) bool {
	return slices.ContainsFunc(b, func(op persistence.Op) bool {
		return slices.ContainsFunc(a, func(other persistence.Op) bool { return other.Key == op.Key })
	})
}

// prepare does what lies outside the shard and returns the deletions within it.
// The expiry goes last, so an interrupted purge is taken up again.
func (s Shard) prepare(ctx context.Context, record Record, e Expiry) ([]persistence.Op, error) {
	for _, blob := range e.Blobs {
		if err := s.DeleteBlob(ctx, blob); err != nil {
			return nil, err
		}
	}
	for _, ref := range e.Elsewhere {
		if err := For(s.Backend, s.Owner, ref.Subject).Remove(ctx, ref.Key); err != nil {
			return nil, err
		}
	}
	ops := []persistence.Op{record.Delete()}
	for _, key := range e.Rows {
		ops = append(ops, Record{Key: key}.Delete())
	}
	for key, guard := range e.Guarded {
		row, err := s.Load(ctx, key)
		if err != nil {
			return nil, err
		}
		if row.Guard == guard {
			ops = append(ops, row.Delete())
		}
	}
	return ops, nil
}

// deleteRows passes over rows that are gone. Any other conflict means another
// purge or a row in use, and is left for the next round.
func (s Shard) deleteRows(ctx context.Context, ops []persistence.Op) error {
	for len(ops) > 0 {
		_, err := s.Write(ctx, ops...)
		conflict, isConflict := errors.AsType[*persistence.ConflictError](err)
		if !isConflict {
			return err
		}
		if ops[conflict.Index].Version != "" {
			return ErrBusy
		}
		ops = slices.Delete(ops, conflict.Index, conflict.Index+1)
	}
	return nil
}
