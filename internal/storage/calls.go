package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// patience is how long a call is repeated in place. That saves running a
// handler again; past it, the message gives its turn to others.
const patience = 20 * time.Second

// Patient returns a view of the back end whose calls wait out short outages.
func (b *Backend) Patient() *Backend {
	view := *b
	view.patient = true
	return &view
}

// Retry repeats a call through an outage, if this view is patient.
func (b *Backend) Retry(ctx context.Context, call func() error) error {
	err := call()
	if !b.patient || !isOutage(err) {
		return err
	}
	giveUp := time.Now().Add(patience)
	for pause := 20 * time.Millisecond; isOutage(err); pause = min(2*pause, time.Second) {
		if time.Now().After(giveUp) || !Sleep(ctx, b.Jitter(pause)) {
			break
		}
		err = call()
	}
	return err
}

func isOutage(err error) bool {
	return err != nil && !IsConflict(err) && !IsRefusal(err) && !errors.Is(err, transport.ErrLeaseLost) &&
		!errors.Is(err, persistence.ErrNotFound) && !errors.Is(err, claimcheck.ErrNotFound)
}

// Listen opens a receiver on a queue, given by its full name.
func (b *Backend) Listen(ctx context.Context, queue string, o transport.ListenOptions) (receiver transport.Receiver, err error) {
	err = b.Retry(ctx, func() (err error) {
		receiver, err = b.Transport.Listen(ctx, queue, o)
		return err
	})
	return receiver, err
}

// Enqueue sends messages and returns the outcome of each.
func (b *Backend) Enqueue(ctx context.Context, msgs []transport.Message) transport.BatchError {
	outcomes := make(transport.BatchError, len(msgs))
	pending := make([]int, len(msgs))
	for i := range pending {
		pending[i] = i
	}
	batch := msgs
	_ = b.Retry(ctx, func() (outage error) {
		if len(batch) == 0 {
			return nil
		}
		err := b.Transport.Send(ctx, batch)
		each, isBatch := errors.AsType[transport.BatchError](err)
		sent := pending
		batch, pending = nil, nil
		for position, i := range sent {
			if outcomes[i] = err; isBatch {
				outcomes[i] = each[position]
			}
			if isOutage(outcomes[i]) {
				batch, pending, outage = append(batch, msgs[i]), append(pending, i), outcomes[i]
			}
		}
		return outage
	})
	return outcomes
}

// Upload stores a blob in our container.
func (b *Backend) Upload(ctx context.Context, name string, content []byte) error {
	return b.Retry(ctx, func() error { return b.Blobs.Put(ctx, b.Blob(name), bytes.NewReader(content)) })
}

// Download reads a blob of our container. Its expected size, if known, saves
// growing the buffer.
func (b *Backend) Download(ctx context.Context, name string, size int) ([]byte, error) {
	var content bytes.Buffer
	content.Grow(max(0, min(size, b.MaxBody)) + bytes.MinRead)
	err := b.Retry(ctx, func() error {
		content.Reset()
		r, err := b.Blobs.Open(ctx, b.Blob(name))
		if err != nil {
			return err
		}
		defer r.Close()
		_, err = io.Copy(&content, r)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("reading the blob %s: %w", name, err)
	}
	return content.Bytes(), nil
}

// DeleteBlob removes a blob of our container.
func (b *Backend) DeleteBlob(ctx context.Context, name string) error {
	return b.Retry(ctx, func() error { return b.Blobs.Delete(ctx, b.Blob(name)) })
}

// Discard removes blobs that nothing refers to. A failure only wastes space,
// so it is logged and not returned.
func (b *Backend) Discard(ctx context.Context, blobs ...string) {
	for _, name := range blobs {
		if name == "" {
			continue
		}
		ctx, cancel := Grace(ctx)
		if err := b.DeleteBlob(ctx, name); err != nil {
			b.Logger.Warn("an unused blob could not be deleted", "blob", name, "error", err)
		}
		cancel()
	}
}
