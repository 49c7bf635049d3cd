package storage

import (
	"context"
	"errors"
	"fmt"
	"io"
	"sync"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/seal"
)

// MaxSealedDelay is the longest that a sealed message is hidden in one go. No tool can
// reach a hidden message, so it comes out this often and goes back under the first key.
// That bounds how long an old key is needed.
const MaxSealedDelay = 24 * time.Hour

// Sealing is how a back end encrypts. The zero value does not.
type Sealing struct {
	Keys *seal.Ring
	// Unencrypted names the queues and containers that are shared with other programs.
	Unencrypted seal.Exemptions
	// KeyUses holds when this process last recorded that it seals in each place.
	KeyUses *sync.Map
}

// blobPlace leaves out the prefix, as the places of rows and messages do.
func (b *Backend) blobPlace(k claimcheck.Key) []string {
	return []string{"blob", b.WithoutPrefix(k.Container), k.Name}
}

// SealBlob returns the bytes to store for a blob's content.
func (b *Backend) SealBlob(k claimcheck.Key, content io.Reader) io.Reader {
	return b.Keys.SealStream(content, b.blobPlace(k)...)
}

// UnsealBlob returns the content of a blob's stored bytes, whether sealed or clear.
func (b *Backend) UnsealBlob(k claimcheck.Key, stored io.Reader) (io.Reader, error) {
	content, err := b.Keys.OpenStream(stored, b.blobPlace(k)...)
	if errors.Is(err, seal.ErrNoKey) {
		err = fmt.Errorf("the blob is %w", err)
	}
	return content, err
}

// OpenBlob reads a blob's content.
func (b *Backend) OpenBlob(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	stored, err := b.Blobs.Open(ctx, k)
	if err != nil {
		return nil, err
	}
	content, err := b.UnsealBlob(k, stored)
	if err != nil {
		_ = stored.Close() // nothing was written
		return nil, err
	}
	return struct {
		io.Reader
		io.Closer
	}{content, stored}, nil
}

// BlobStart returns enough of a blob's stored bytes to tell its key.
func (b *Backend) BlobStart(ctx context.Context, k claimcheck.Key) ([]byte, error) {
	stored, err := b.Blobs.Open(ctx, k)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	return seal.ReadStart(stored)
}
