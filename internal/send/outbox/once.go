package outbox

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Window is the row that keeps a handler with no transaction from running a
// message twice within some time. Its record is written after the replay, so that
// duplicates send nothing. The payload is then only the end of the window.
type Window struct {
	// Handled is the record of an earlier run, or nil if there was none in the window.
	Handled *Record

	shard ledger.Shard
	row   ledger.Record
}

// LoadWindow reads the row of one handler and message.
func LoadWindow(ctx context.Context, b *storage.Backend, service, handler string, in *envelope.Envelope) (w Window, err error) {
	id := envelope.Derive(in.Identity(), handler)
	w.shard = ledger.For(b, service, id)
	if w.row, err = w.shard.Load(ctx, ledger.Key(ledger.Duplicate, id)); err != nil || w.row.IsEmpty() {
		return w, err
	}
	var until time.Time
	if err = w.row.Decode(&until); time.Now().Before(until) {
		w.Handled = &Record{HandedOn: w.row.HandedOn, Dues: w.row.Dues}
	}
	return w, err
}

// Run calls handle, which returns a record that it has replayed, and remembers that
// for the given time. The row is locked meanwhile, so a copy that arrives at the same
// moment gets ledger.ErrBusy.
func (w Window) Run(ctx context.Context, length, lease time.Duration, handle func(context.Context) (*Record, error)) error {
	w.row.Payload, w.row.Guard = nil, ""
	hold, err := w.shard.Lock(ctx, w.row, lease)
	if err != nil {
		return err
	}
	r, err := handle(hold.Context())
	if err != nil {
		hold.Release(ctx)
		return err
	}
	until, row := time.Now().Add(length).UTC(), hold.End()
	row.Payload, _ = json.Marshal(until) // a time from the clock cannot fail
	row.Guard, row.HandedOn, row.Dues = w.shard.NewID(), r.HandedOn, r.Dues
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	_, err = w.shard.Write(ctx, row.Save(), w.shard.Expire(until, ledger.Expiry{Guarded: map[string]string{row.Key: row.Guard}}))
	if err != nil && !storage.IsConflict(err) {
		// The work is done, and returning the error would repeat it.
		w.shard.Logger.Warn("a handled message could not be noted for duplicate detection", "service", w.shard.Owner, "error", err)
	}
	return nil
}

// Pin returns the first answer that any delivery of a message got from lookUp. It is
// for an answer that says where the message's record is: a later delivery must look
// in the same place, since unsent messages may be waiting there.
func Pin[T any](ctx context.Context, shard ledger.Shard, key string, lookUp func() (T, error)) (answer T, err error) {
	row, err := shard.Load(ctx, key)
	if err != nil {
		return answer, err
	}
	if !row.Exists() {
		found, err := lookUp()
		if err != nil {
			return answer, err
		}
		if row.Payload, err = envelope.Encode(found); err != nil || len(row.Payload) > MaxInline {
			return answer, storage.Refuse(fmt.Errorf("a lookup gave a key that takes %d bytes to store: return one under 32 KiB", len(row.Payload)))
		}
		// Twice as long, since the record may be written well after the pin.
		expiry := shard.Expire(time.Now().Add(2*shard.Retention), ledger.Expiry{Rows: []string{key}})
		if row, _, err = shard.Claim(ctx, row, expiry); err != nil {
			return answer, err
		}
	}
	err = row.Decode(&answer)
	return answer, err
}
