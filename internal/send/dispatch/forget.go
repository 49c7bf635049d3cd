package dispatch

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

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
	record.Payload = nil
	if _, err = shard.Write(ctx, record.Save(), shard.Retain(ledger.Expiry{Rows: []string{key}})); storage.IsConflict(err) {
		return nil // it has just been resumed
	}
	return err
}
