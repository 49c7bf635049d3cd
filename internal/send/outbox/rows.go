package outbox

import (
	"context"
	"errors"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// MaxInline is the size above which a record moves to a blob. It lets a full batch
// of a saga's records and its state fit one write.
const MaxInline = 48 << 10

// Row returns the row that holds a record, for the caller to commit. If the row
// names a blob, the caller must keep or discard it, and have it deleted in time.
func (r *Record) Row(ctx context.Context, shard ledger.Shard, key string) (ledger.Record, error) {
	row := ledger.Record{Key: key, Header: ledger.Header{HandedOn: r.HandedOn, Dues: r.Dues}}
	payload, err := r.Encode()
	if err == nil {
		err = shard.Fill(ctx, &row, payload, MaxInline)
	}
	r.freeAfterReplay(shard, row.Blob)
	return row, err
}

// Load returns the record in a row, or nil if there is none.
func Load(ctx context.Context, shard ledger.Shard, key string) (*Record, error) {
	row, err := shard.Load(ctx, key)
	if err != nil || !row.Exists() {
		return nil, err
	}
	row, err = shard.Fetch(ctx, row)
	switch {
	case errors.Is(err, claimcheck.ErrNotFound):
		return nil, ledger.Damaged(row.Key, err)
	case err != nil:
		return nil, err
	case bodies.IsConsumed(row.Payload):
		return &Record{HandedOn: row.HandedOn, Dues: row.Dues}, nil
	}
	r, err := Decode(row.Payload)
	if err != nil {
		return nil, ledger.Damaged(row.Key, err)
	}
	r.freeAfterReplay(shard, row.Blob)
	return r, nil
}

func (r *Record) freeAfterReplay(shard ledger.Shard, blob string) {
	if r.AfterReplay = nil; blob == "" {
		return
	}
	r.AfterReplay = func(ctx context.Context) {
		// The sends have left, and returning this error would repeat them.
		if err := bodies.Empty(ctx, shard.Backend, blob); err != nil {
			shard.Logger.Warn("sent messages stay in a blob until the retention ends", "error", err)
		}
	}
}

// Resend is for housekeeping: it replays a row that no queued message will come back for,
// or wakes a session that none will.
func Resend(ctx context.Context, shard ledger.Shard, key string) error {
	if sessions.IsReminder(key) {
		return sessions.Remind(ctx, shard, key)
	}
	r, err := Load(ctx, shard, key)
	if r == nil || err != nil {
		return err
	}
	return r.Replay(ctx, shard.Backend, shard.Owner)
}
