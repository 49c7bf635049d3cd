package housekeeping

import (
	"context"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// KeepMarks is for a message whose mark holds sends that cannot leave yet. Its queue counts
// as drained between its deliveries, so the mark would go after the retention period, and
// the sends with it. The marks stay for as long as each delivery calls this.
func KeepMarks(ctx context.Context, b *storage.Backend, service string, due time.Time) error {
	since, now := due.Add(b.Retention/2), time.Now()
	if now.Before(since) {
		return nil
	}
	// With rounded times, many messages and deliveries share a row and its expiry.
	since, now = since.Truncate(b.Retention/4), now.Truncate(b.Retention/4)
	shard, key := ledger.All(b, service)[0], ledger.Key(ledger.Housekeeping, ledger.Stamp(since), ledger.Stamp(now))
	_, err := shard.Write(ctx, ledger.Record{Key: key}.Overwrite(),
		shard.ExpireAs(envelope.Derive(key), now.Add(b.Retention/2), ledger.Expiry{Rows: []string{key}}))
	return err
}

// keptSince returns the time from which on no mark may expire, or zero.
func keptSince(ctx context.Context, first ledger.Shard) (time.Time, error) {
	from, to := ledger.Under(ledger.Housekeeping)
	rows, err := first.List(ctx, from, to, 1)
	if err != nil || len(rows) == 0 {
		return time.Time{}, err
	}
	micros, _ := strconv.ParseInt(ledger.Parts(rows[0].Key)[1], 10, 64) // Stamp wrote it
	return time.UnixMicro(micros), nil
}
