package storage

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seal"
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

// Impatient returns a view of the back end that makes each call once.
func (b *Backend) Impatient() *Backend {
	view := *b
	view.patient = false
	return &view
}

// Retry repeats a call through an outage, if this view is patient.
func (b *Backend) Retry(ctx context.Context, call func() error) (err error) {
	var giveUp time.Time
	b.Backoff(20*time.Millisecond, time.Second).Retry(ctx, func() (done bool) {
		outcome := call()
		if err = latestUnlessInDoubt(err, outcome); !b.patient || !isOutage(outcome) {
			return true
		}
		if giveUp.IsZero() {
			giveUp = time.Now().Add(patience)
		}
		return time.Now().After(giveUp)
	})
	return err
}

// latestUnlessInDoubt picks the outcome of a repeated call. ErrFull promises that
// nothing was stored, so it must not hide an earlier try that may have been.
func latestUnlessInDoubt(earlier, latest error) error {
	if earlier != nil && errors.Is(latest, transport.ErrFull) {
		return earlier
	}
	return latest
}

func isOutage(err error) bool {
	return err != nil && !IsConflict(err) && !IsRefusal(err) && !errors.Is(err, transport.ErrLeaseLost) &&
		!errors.Is(err, persistence.ErrNotFound) && !errors.Is(err, claimcheck.ErrNotFound) && !errors.Is(err, seal.ErrNoKey)
}

// Listen opens a receiver on a queue, given by its full name.
func (b *Backend) Listen(ctx context.Context, queue string, o transport.ListenOptions) (receiver transport.Receiver, err error) {
	err = b.Retry(ctx, func() (err error) {
		receiver, err = b.Transport.Listen(ctx, queue, o)
		return err
	})
	return receiver, err
}

// EnqueueOne sends one message.
func (b *Backend) EnqueueOne(ctx context.Context, m transport.Message) error {
	return b.Enqueue(ctx, []transport.Message{m})[0]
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
			outcome := err
			if isBatch {
				outcome = each[position]
			}
			outcomes[i] = latestUnlessInDoubt(outcomes[i], outcome)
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
	return b.Retry(ctx, func() error {
		return b.Blobs.Put(ctx, b.Blob(name), b.SealBlob(b.Blob(name), bytes.NewReader(content)))
	})
}

// Download reads a blob of our container. Its expected size, if known, saves
// growing the buffer.
func (b *Backend) Download(ctx context.Context, name string, size int) ([]byte, error) {
	var content bytes.Buffer
	content.Grow(max(0, min(size, b.MaxBody)) + bytes.MinRead)
	read := func() error {
		content.Reset()
		r, err := b.OpenBlob(ctx, b.Blob(name))
		if err != nil {
			return err
		}
		defer r.Close()
		_, err = io.Copy(&content, r)
		return err
	}
	err := b.Retry(ctx, read)
	if !b.patient && isOutage(err) {
		err = read() // a blob that is replaced or deleted meanwhile cuts its reader off
	}
	if err != nil {
		return nil, fmt.Errorf("reading the blob %s: %w", name, err)
	}
	return content.Bytes(), nil
}

// SideBySide makes n calls, up to limit at once. The first error ends the others' context.
func SideBySide(ctx context.Context, limit, n int, call func(ctx context.Context, i int) error) error {
	calls, ctx := errgroup.WithContext(ctx)
	calls.SetLimit(limit)
	for i := range n {
		calls.Go(func() error { return call(ctx, i) })
	}
	return calls.Wait()
}
