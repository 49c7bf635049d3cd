package workqueue

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

func (q *PullQueue[T]) publishBare(ctx context.Context, b *storage.Backend, value T) (err error) {
	body, isPlain := bytesOf(value)
	if !isPlain {
		if body, err = encode("the message", value); err != nil {
			return err
		}
	}
	if limit := min(b.Transport.Limits().MaxBytes, b.MaxBody); len(body) > limit {
		return fmt.Errorf("%w: a bare body is %d bytes and the limit is %d; send less, or use envelopes, whose bodies can go to the blob store",
			bus.ErrTooLarge, len(body), limit)
	}
	return b.EnqueueOne(ctx, transport.Message{Queue: b.Queue(q.name), Body: body, Verbatim: q.format == bare})
}

// readBare does not guess with text: "test" is also the base64 of three bytes.
// JSON that can only be base64 is read as such.
func (q *PullQueue[T]) readBare(d transport.Delivery) (value T, err error) {
	_, isPlain := bytesOf(value)
	content := d.Body
	if d.Encoded != nil && q.format == bare && (isPlain || json.Valid(d.Encoded)) {
		content = d.Encoded
	}
	if !isPlain {
		if content = bytes.TrimSpace(bytes.TrimPrefix(content, []byte("\ufeff"))); len(content) == 0 {
			return value, &worker.Failure{Err: bus.Permanent(errors.New("the body is empty, and this queue takes JSON"))}
		}
	}
	return fromBytes[T]("", content)
}
