package backend

import (
	"context"
	"io"

	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/streams"
)

// PutBlob streams a blob to a path such as "photos/cat.png", where a handler's
// blob bindings find it. It replaces the old blob whole or not at all.
func (b *Backend) PutBlob(ctx context.Context, path string, content io.Reader) error {
	key, err := streams.Locate(seam.Open(b), path)
	if err != nil {
		return err
	}
	return streams.Put(ctx, seam.Open(b), key, content)
}

// OpenBlob reads the blob at a path, or returns claimcheck.ErrNotFound. The
// context bounds the reads too.
func (b *Backend) OpenBlob(ctx context.Context, path string) (io.ReadCloser, error) {
	key, err := streams.Locate(seam.Open(b), path)
	if err != nil {
		return nil, err
	}
	return seam.Open(b).OpenBlob(ctx, key)
}

// DeleteBlob removes the blob at a path. A missing one is no error.
func (b *Backend) DeleteBlob(ctx context.Context, path string) error {
	key, err := streams.Locate(seam.Open(b), path)
	if err != nil {
		return err
	}
	return ledger.DeleteBlob(ctx, seam.Open(b), key)
}
