package failures

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// EraseSaga is ForgetSaga, and also takes the saga's errors out of the tallies that have
// one of them as their example.
func EraseSaga(ctx context.Context, b *storage.Backend, s Saga) error {
	if err := ForgetSaga(ctx, b, s); err != nil {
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
