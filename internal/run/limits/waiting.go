package limits

import (
	"context"
	"iter"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Count returns about how many messages wait in a service's lines, and when the oldest
// was due. It reads one small row for each line.
func Count(ctx context.Context, b *storage.Backend, service string) (waiting int, oldest time.Time, err error) {
	if !b.HasStore() {
		return 0, oldest, nil
	}
	lines, err := ledger.DecodeAll[summary](ctx, ledger.All(b, service), ledger.LimitLine)
	for _, l := range lines {
		if waiting += l.Length; oldest.IsZero() || l.Oldest.time().Before(oldest) {
			oldest = l.Oldest.time()
		}
	}
	return waiting, oldest, err
}

// Waiting yields each message in a service's lines, as its queue would hold it. After
// the error of a row that does not open it goes on, and after any other it ends.
func Waiting(ctx context.Context, b *storage.Backend, service string) iter.Seq2[[]byte, error] {
	return func(yield func([]byte, error) bool) {
		if !b.HasStore() {
			return
		}
		from, to := ledger.Under(ledger.LimitWaiting)
		for row, err := range ledger.Scan(ctx, ledger.Tolerant(ledger.All(b, service)), from, to, ledger.PageSize) {
			if err == nil {
				err = row.Unreadable
			}
			if !yield(row.Payload, err) {
				return
			}
		}
	}
}

// Purge empties a service's lines, and returns how many messages it removed. It shows each
// to drop first, which frees its blob or keeps it in its line. The bytes are nil for a
// row that does not open.
func Purge(ctx context.Context, b *storage.Backend, service string, drop func(wire []byte) (isKept bool, err error)) (removed int, err error) {
	if !b.HasStore() {
		return 0, nil
	}
	from, to := ledger.Under(ledger.LimitLine)
	for line, err := range ledger.Scan(ctx, ledger.All(b, service), from, to, ledger.PageSize) {
		if err != nil {
			return removed, err
		}
		r := rowsOf(b, service, Allowance(strings.TrimPrefix(line.Key, from)))
		n, err := r.purge(ctx, drop)
		if removed += n; err == nil {
			b.Backoff(time.Millisecond, 20*time.Millisecond).Retry(ctx, func() (done bool) {
				err = r.recount(ctx, n)
				return !storage.IsConflict(err)
			})
		}
		if err != nil {
			return removed, err
		}
	}
	return removed, nil
}

// Erase deletes the waiting messages of a service that is gone, with their blobs.
func Erase(ctx context.Context, b *storage.Backend, service string) error {
	_, err := Purge(ctx, b, service, func(wire []byte) (isKept bool, _ error) {
		if e, err := envelope.Parse(wire); err == nil {
			bodies.Discard(ctx, b, e)
		}
		return false, nil
	})
	return err
}

func (r rows) purge(ctx context.Context, drop func(wire []byte) (isKept bool, err error)) (removed int, err error) {
	from, to := r.lineRange()
	err = r.shard.Tolerant().Pages(ctx, from, to, func(page []ledger.Record) (err error) {
		var deletions []persistence.Op
		for _, row := range page {
			var isKept bool
			if isKept, err = drop(row.Payload); err != nil {
				break
			}
			if !isKept {
				deletions = append(deletions, ledger.Record{Key: row.Key}.Delete())
			}
		}
		if _, err := r.write(ctx, deletions); err != nil {
			return err
		}
		removed += len(deletions)
		return err
	})
	return removed, err
}

// recount follows a purge. It gives up on the calls, whose messages were in the queue.
func (r rows) recount(ctx context.Context, removed int) error {
	record, err := r.shard.Load(ctx, r.stateKey())
	if err != nil {
		return err
	}
	// Whoever joins after this listing changes the state, and the write fails.
	from, to := r.lineRange()
	left, err := r.shard.Tolerant().List(ctx, from, to, 1)
	if err != nil {
		return err
	}
	s, err := decodeState(record)
	if err != nil {
		return err
	}
	was := s.summary()
	if s.Calls = nil; len(left) == 0 {
		s.Line = nil
	} else if s.Line != nil {
		s.Line.Length, s.Line.Oldest = s.Line.Length-removed, dueOf(left[0])
	}
	_, ops := r.encode(record, s, was, instantOf(time.Now()))
	_, err = r.write(ctx, ops)
	return err
}
