package failures

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Change says what one record should become. Making it twice does no harm.
type Change struct {
	id string
	// edit gets the stored record or nil, and returns what is to be stored or nil.
	edit func(stored *Record) *Record
	// isLikelyNew saves the read, unless the write then finds a record.
	isLikelyNew bool
}

// Put stores a failure. A message that has failed before keeps the time of the first.
func Put(r Record, isLikelyNew bool) Change {
	return Change{id: r.ID, isLikelyNew: isLikelyNew, edit: func(stored *Record) *Record {
		next := r
		if stored != nil && stored.State == Retrying {
			next.Since = stored.Since
		}
		return &next
	}}
}

// Postpone is for a message that went back to its queue with no new failure. A poison
// record goes, since its message is back in its service's queue.
func Postpone(id string, until time.Time) Change {
	return Change{id: id, edit: func(stored *Record) *Record {
		if stored == nil || stored.State == Poisoned {
			return nil
		}
		next := *stored
		next.NextAttempt = until
		return &next
	}}
}

// Rewrite is for a poison message whose bytes have changed in its queue.
func Rewrite(e *envelope.Envelope, oldRef string, wire []byte) Change {
	return Change{id: IDOf(e.Failure.Service, e), edit: func(stored *Record) *Record {
		if stored == nil || stored.Ref != oldRef {
			return stored
		}
		next := *stored
		next.Ref, next.Wire = RefOf(wire), wire
		return &next
	}}
}

// Remove is for a message that is through.
func Remove(id string) Change { return Change{id: id, edit: func(*Record) *Record { return nil }} }

// RemovePoison is for a message that has left its poison queue. It spares the record
// of a later failure, which a retried message may have by now.
func RemovePoison(e *envelope.Envelope, why envelope.Failure) Change {
	return removeUnchanged(Record{ID: IDOf(why.Service, e), State: Poisoned, FailedAt: why.Time})
}

func removeUnchanged(r Record) Change {
	return Change{id: r.ID, edit: func(stored *Record) *Record {
		if stored != nil && stored.State == r.State && stored.FailedAt.Equal(r.FailedAt) && stored.NextAttempt.Equal(r.NextAttempt) {
			return nil
		}
		return stored
	}}
}

// Apply makes changes in order, as many in one write as fit. With no store it does nothing.
func Apply(ctx context.Context, b *storage.Backend, changes ...Change) error {
	if !b.HasStore() {
		return nil
	}
	changes = slices.Clone(changes)
	for conflicts := 0; len(changes) > 0; {
		done, err := applySome(ctx, shard(b), changes[:min(len(changes), changesPerWrite)])
		switch {
		case err == nil:
			changes, conflicts = changes[done:], 0
		case !storage.IsConflict(err) || conflicts == mostConflicts:
			return err
		default:
			// Another process has changed a count, or this very write was stored.
			for i := range done {
				changes[i].isLikelyNew = false
			}
			if conflicts++; !backoff.Sleep(ctx, b.Backoff(2*time.Millisecond, 100*time.Millisecond).Pause(conflicts)) {
				return context.Cause(ctx)
			}
		}
	}
	return nil
}

const (
	// changesPerWrite is about what fits: most changes take three or four operations.
	changesPerWrite = persistence.MaxOps / 4
	// mostConflicts ends the tries at a record whose rows someone has damaged.
	mostConflicts = 100
)

// applySome writes the first few changes, and returns how many they are.
func applySome(ctx context.Context, s ledger.Shard, changes []Change) (done int, err error) {
	rows := make([]ledger.Record, len(changes))
	err = storage.SideBySide(ctx, s.Parallel, len(changes), func(ctx context.Context, i int) (err error) {
		if rows[i].Key = recordKey(changes[i].id); !changes[i].isLikelyNew {
			rows[i], err = s.Load(ctx, rows[i].Key)
		}
		return err
	})
	if err != nil {
		return 0, err
	}
	var w write
	for ; done < len(changes); done++ {
		stored, err := decode(rows[done])
		if err != nil {
			return 0, err
		}
		if !w.add(rows[done], stored, changes[done].edit(stored)) {
			break
		}
	}
	return done, w.commit(ctx, s)
}

// write gathers the operations of some changes.
type write struct {
	ops     []persistence.Op
	size    int
	records []string
	tallies []tallyChange
}

// add reports false if the change must wait for the next write.
func (w *write) add(row ledger.Record, stored, next *Record) bool {
	if slices.Contains(w.records, row.Key) {
		return false
	}
	if next == stored {
		return true
	}
	ops := []persistence.Op{row.Delete()}
	if next != nil {
		row.Payload = next.encode()
		ops[0] = row.Save()
	}
	before, after := stored.indexKeys(), next.indexKeys()
	for _, key := range before {
		if !slices.Contains(after, key) {
			ops = append(ops, ledger.Record{Key: key}.Delete())
		}
	}
	for _, key := range after {
		if !slices.Contains(before, key) {
			ops = append(ops, ledger.Record{Key: key}.Overwrite())
		}
	}
	const mostTallies = 2
	if len(w.ops)+len(w.tallies)+len(ops)+mostTallies > persistence.MaxOps || w.size+len(row.Payload) > persistence.MaxWriteBytes/2 {
		return false
	}
	w.ops, w.size, w.records = append(w.ops, ops...), w.size+len(row.Payload), append(w.records, row.Key)
	w.count(stored, -1)
	w.count(next, 1)
	return true
}

func (w *write) commit(ctx context.Context, s ledger.Shard) error {
	if len(w.ops) == 0 {
		return nil
	}
	counted := make([][]persistence.Op, len(w.tallies))
	err := storage.SideBySide(ctx, s.Parallel, len(w.tallies), func(ctx context.Context, i int) (err error) {
		counted[i], err = w.tallies[i].ops(ctx, s)
		return err
	})
	if err != nil {
		return err
	}
	ops := append(w.ops, slices.Concat(counted...)...)
	for i := range ops {
		ops[i].Volatile = true // a record is not worth a flush
	}
	_, err = s.Write(ctx, ops...)
	return err
}
