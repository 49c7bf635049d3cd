package worker

import (
	"context"
	"strconv"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// crashNote is the row with the points of a suspect and all its copies. A crash can
// write nothing, so points are added before the user's code and taken back after it.
type crashNote struct {
	shard ledger.Shard
	key   string
	// unsettled counts the suspect's deliveries that were never settled. With no store
	// to hold a note, that is all the evidence there is.
	unsettled int
}

func (m *message) crashNote() crashNote {
	e := m.env
	id := envelope.Derive(e.Identity(), e.Only, e.To.Instance, strconv.FormatBool(e.Progress.Retried))
	return crashNote{shard: ledger.For(m.Backend, m.Service, id), key: ledger.Key(ledger.Crash, id), unsettled: e.Progress.Deaths}
}

func (n crashNote) points(ctx context.Context) (int, error) {
	if !n.shard.HasStore() {
		return max(2*n.unsettled-1, 0), nil // as if each crash had come at once
	}
	record, err := n.shard.Load(ctx, n.key)
	if err != nil {
		return 0, err
	}
	return pointsIn(record)
}

func pointsIn(record ledger.Record) (points int, err error) {
	if record.Exists() {
		err = record.Decode(&points)
	}
	return points, err
}

func (n crashNote) add(ctx context.Context, change int) error {
	if !n.shard.HasStore() {
		return nil
	}
	ctx, cancel := storage.CleanupContext(ctx) // a write that is cut off would count as a crash
	defer cancel()
	record, err := n.shard.Load(ctx, n.key)
	for isOurs := false; err == nil && !isOurs; {
		var before int
		if before, err = pointsIn(record); err != nil || !record.Exists() && change < 0 {
			return err
		}
		record.Payload, record.Guard = strconv.AppendInt(nil, int64(max(before+change, 0)), 10), n.shard.NewID()
		record, isOurs, err = n.shard.Claim(ctx, record, n.shard.Retain(ledger.Expiry{Guarded: map[string]string{n.key: record.Guard}}))
	}
	return err
}

func (n crashNote) remove(ctx context.Context) {
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	if n.shard.HasStore() {
		_ = n.shard.Remove(ctx, n.key) // the expiry removes it otherwise
	}
}
