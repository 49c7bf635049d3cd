package dispatch

import (
	"context"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// IsCancelled tells what [Arrive] would, and leaves the message cancellable.
func IsCancelled(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (bool, error) {
	id := collect.ScheduleID(e)
	record, err := ledger.For(b, service, id).Load(ctx, ledger.Key(ledger.Cancellation, id))
	return string(record.Payload) == cancelled, err
}
