package failures

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// EraseSaga removes the records of a saga's key, and takes its errors out of the tallies that
// have one of them as their example. The messages stay in their queues.
func EraseSaga(ctx context.Context, b *storage.Backend, s Saga) error {
	ofSaga := func(limit int) ([]Record, error) { return OfSaga(ctx, b, s, limit) }
	if err := forget(ctx, b, ofSaga, func(Record) bool { return true }); err != nil {
		return err
	}
	from, to := ledger.Under(ledger.Failure, tallyRows)
	for row, err := range ledger.Scan(ctx, []ledger.Shard{shard(b)}, from, to, ledger.PageSize) {
		if err == nil {
			err = replaceExample(ctx, b, row.Record, s)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

func replaceExample(ctx context.Context, b *storage.Backend, row ledger.Record, s Saga) error {
	for row.Exists() {
		var t Tally
		if err := row.Decode(&t); err != nil || !t.Latest.Concerns(s) {
			return err
		}
		others, err := OfCause(ctx, b, t, 1)
		if err != nil {
			return err
		}
		op := row.Delete()
		if len(others) > 0 {
			t.Latest = others[0]
			t.Latest.Wire = nil
			row.Payload, _ = envelope.Marshal(&t) // it was read from JSON
			op = row.Save()
		}
		if _, err := shard(b).Write(ctx, op); !storage.IsConflict(err) {
			return err
		}
		if row, err = shard(b).Load(ctx, row.Key); err != nil {
			return err
		}
	}
	return nil
}
