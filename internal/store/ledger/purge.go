package ledger

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Resend dispatches the sends of a handled mark.
type Resend func(ctx context.Context, s Shard, markKey string) error

// Purge says what a purge may delete, and what it needs to know to do so.
type Purge struct {
	// Cutoff is a time up to which the owner's queue has been drained.
	Cutoff time.Time
	// Waiting, unless zero, is since when messages have waited outside the queue. One of them
	// may be a copy, so the handled marks that were kept at that time stay.
	Waiting time.Time
	// Resend is nil for an owner that has no sagas.
	Resend Resend
	// PoisonQueue is searched before an upload is taken for unused. With none
	// named, the bodies of messages stay.
	PoisonQueue string
}

// Purge deletes what expired before the cutoff. It is safe to interrupt, and to
// run in several processes at once. An expiry that meets a refusal or a row in
// use stays, is reported, and does not hold up the rest.
func (s Shard) Purge(ctx context.Context, p Purge) error {
	from, to := dueRange(p.Cutoff)
	poison := peekOnce(ctx, s.Backend, p.PoisonQueue)
	var refusal, busy error
	err := s.Pages(ctx, from, to, func(page []Record) error {
		// Resends come first, since a later expiry of the page may take their blob.
		expiries, refusals := make([]Expiry, len(page)), make([]error, len(page))
		for i, record := range page {
			err := record.Decode(&expiries[i])
			if err == nil && expiries[i].Outbox != "" && p.Resend != nil {
				err = p.Resend(ctx, s, expiries[i].Outbox)
			}
			if refusals[i] = err; err != nil && !staysBehind(err) {
				return err
			}
		}
		deletions := make([][]persistence.Op, len(page))
		err := s.sideBySide(ctx, len(page), func(i int) error {
			if refusals[i] == nil && expiries[i].Upload != "" {
				if refusals[i] = s.reclaim(ctx, p, poison, &page[i], &expiries[i]); storage.IsConflict(refusals[i]) {
					refusals[i] = nil
					return nil // someone else is at it
				}
			}
			if refusals[i] == nil && p.keeps(page[i], expiries[i]) {
				return s.putOff(ctx, p, page[i], expiries[i])
			}
			if refusals[i] == nil {
				deletions[i], refusals[i] = s.prepare(ctx, page[i], expiries[i])
			}
			if staysBehind(refusals[i]) {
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

func (e Expiry) firstDue(record Record) time.Time {
	if !e.WasDue.IsZero() {
		return e.WasDue
	}
	return dueAt(record)
}

func dueAt(expiry Record) time.Time {
	micros, _ := strconv.ParseInt(Parts(expiry.Key)[1], 10, 64) // Stamp wrote it
	return time.UnixMicro(micros)
}

// keeps covers the stored lookups too, which lead a copy to its mark.
func (p Purge) keeps(record Record, e Expiry) bool {
	return !p.Waiting.IsZero() && !e.firstDue(record).Before(p.Waiting) && slices.ContainsFunc(e.Rows, func(key string) bool {
		kind := Parts(key)[0]
		return kind == Instance || kind == Route
	})
}

// putOff files an expiry anew. An earlier cutoff would also hold up the reminders that
// the waiting messages rely on.
func (s Shard) putOff(ctx context.Context, p Purge, record Record, e Expiry) error {
	e.WasDue = e.firstDue(record).UTC()
	_, err := s.Write(ctx, record.Delete(), s.Expire(time.Now().Add(min(time.Since(p.Waiting), s.Retention)), e))
	if storage.IsConflict(err) {
		return nil // someone else is at it
	}
	return err
}

// staysBehind tells an error of one expiry from an outage, which would meet the others too.
func staysBehind(err error) bool { return storage.IsRefusal(err) || errors.Is(err, seal.ErrNoKey) }

// sideBySide gives a lone shard the concurrency that many have between them, or a
// busy service would write faster than it deletes. No call begins after an error.
func (s Shard) sideBySide(ctx context.Context, n int, do func(i int) error) error {
	calls, going := errgroup.WithContext(ctx)
	calls.SetLimit(max(s.Parallel/int(shardCount(s.Backend)), 1))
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

// pack fills writes with the deletions of whole expiries. No write may name a row twice.
func pack(deletions [][]persistence.Op) (writes [][]persistence.Op) {
	var write []persistence.Op
	named := map[string]bool{}
	for _, ops := range deletions {
		if len(write)+len(ops) > persistence.MaxOps || slices.ContainsFunc(ops, func(op persistence.Op) bool { return named[op.Key] }) {
			writes, write = append(writes, write), nil
			clear(named)
		}
		for _, op := range ops {
			write, named[op.Key] = append(write, op), true
		}
	}
	return append(writes, write)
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
	for _, leading := range e.Under {
		if err := s.RemoveUnder(ctx, leading); err != nil {
			return nil, err
		}
	}
	ops := []persistence.Op{record.Delete()}
	for _, key := range e.Rows {
		ops = append(ops, Record{Key: key}.Delete())
	}
	for key, guard := range e.Guarded {
		row, err := s.Tolerant().Load(ctx, key)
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
// purge or a row in use, and is left for the next purge.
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

// FirstExpiry returns when an owner first has something to delete, or zero for never.
func FirstExpiry(ctx context.Context, b *storage.Backend, owner string) (first time.Time, err error) {
	from, to := Under(expiryRow)
	for _, shard := range All(b, owner) {
		rows, err := shard.List(ctx, from, to, 1)
		if err != nil {
			return time.Time{}, err
		}
		for _, row := range rows {
			to, first = row.Key, dueAt(row)
		}
	}
	return first, nil
}
