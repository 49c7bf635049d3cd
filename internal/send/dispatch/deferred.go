package dispatch

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// ErrUnknownToken reports a token that names no deferred message.
var ErrUnknownToken = errors.New("no message is deferred under this token: its handler has not returned nil, or it was resumed long ago")

func deferredRow(b *storage.Backend, t collect.Token) (ledger.Shard, string) {
	return ledger.For(b, t.Service, t.ID), ledger.Key(ledger.Deferred, t.ID)
}

func setAside(ctx context.Context, b *storage.Backend, s collect.Send) error {
	shard, key := deferredRow(b, s.Token)
	packed, err := bodies.Pack(ctx, b, shard.InRow(key), s.Envelope)
	if err != nil {
		return err
	}
	_, isOurs, err := shard.Claim(ctx, ledger.Record{Key: key, Payload: packed.Wire})
	if err == nil && !isOurs {
		packed.Discard(ctx)
		return nil
	}
	return packed.Settle(ctx, err)
}

func resume(ctx context.Context, b *storage.Backend, t collect.Token) error {
	shard, key := deferredRow(b, t)
	record, err := shard.Load(ctx, key)
	switch {
	case err != nil:
		return err
	case !record.Exists():
		return storage.Refuse(fmt.Errorf("resuming %s: %w", t, ErrUnknownToken))
	case record.IsEmpty():
		return nil
	}
	var e envelope.Envelope
	if err := record.Decode(&e); err != nil {
		return err
	}
	if err := bodies.Arrived(ctx, b, t.Service, &e); err != nil {
		return err
	}
	if err := To(ctx, b, t.Service, &e); err != nil {
		return err
	}
	return emptyDeferred(ctx, shard, record)
}

// ForgetDeferred drops a deferred message. Its token then does nothing, as after a Resume.
func ForgetDeferred(ctx context.Context, b *storage.Backend, t collect.Token) error {
	shard, key := deferredRow(b, t)
	record, err := shard.Load(ctx, key)
	if err != nil || record.IsEmpty() {
		return err
	}
	if e, err := envelope.Parse(record.Payload); err == nil {
		if err := bodies.Consume(ctx, b, t.Service, e); err != nil {
			return err
		}
	}
	return emptyDeferred(ctx, shard, record)
}

// emptyDeferred leaves an empty row for the retention period, so that a repeat of the
// deferral or of the resumption does nothing.
func emptyDeferred(ctx context.Context, shard ledger.Shard, record ledger.Record) (err error) {
	// A conflict is with another resumption, which has emptied the row, or with a resealing.
	for err == nil && !record.IsEmpty() {
		record.Payload = nil
		if _, err = shard.Write(ctx, record.Save(), shard.Retain(ledger.Expiry{Rows: []string{record.Key}})); storage.IsConflict(err) {
			record, err = shard.Load(ctx, record.Key)
		}
	}
	return err
}
