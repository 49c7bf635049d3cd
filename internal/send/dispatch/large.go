package dispatch

import (
	"context"
	"sync"
	"sync/atomic"

	"golang.org/x/sync/semaphore"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// One batch uploads this much at a time, since drivers buffer what they upload.
// A larger body goes alone.
const (
	mostUploads     = 8
	mostUploadBytes = 32 << 20
)

// largeMessage is a message whose body must be uploaded before it is sent.
type largeMessage struct {
	origin   int
	service  string
	envelope *envelope.Envelope
}

// sendLarge sends each message as soon as its body is uploaded, so a crash cuts off
// only the uploads in progress. After an outage it starts no more of them.
func (d *batch) sendLarge(ctx context.Context) {
	if len(d.large) == 0 {
		return
	}
	room, leastWeight := semaphore.NewWeighted(mostUploadBytes), mostUploadBytes/min(mostUploads, d.Parallel)
	outcomes := make([]error, len(d.large))
	var outage atomic.Pointer[error]
	var uploads sync.WaitGroup
	for i, m := range d.large {
		weight := int64(min(max(len(m.envelope.Data), leastWeight), mostUploadBytes))
		if outcomes[i] = room.Acquire(ctx, weight); outcomes[i] != nil {
			continue
		}
		if earlier := outage.Load(); earlier != nil {
			outcomes[i] = *earlier
			room.Release(weight)
			continue
		}
		uploads.Go(func() {
			defer room.Release(weight)
			err := d.uploadAndSend(ctx, m)
			if outcomes[i] = err; err != nil && !storage.IsRefusal(err) {
				outage.Store(&err)
			}
		})
	}
	uploads.Wait()
	for i, m := range d.large {
		d.report(m.origin, messageTo(d.Backend, m.service, m.envelope, nil), outcomes[i])
	}
}

func (d *batch) uploadAndSend(ctx context.Context, m largeMessage) error {
	packed, err := bodies.Pack(ctx, d.Backend, ledger.Holder{Service: m.service, Due: m.envelope.DueAt}, m.envelope)
	if err != nil {
		return err
	}
	return packed.Settle(ctx, d.EnqueueOne(ctx, messageTo(d.Backend, m.service, m.envelope, packed.Wire)))
}
