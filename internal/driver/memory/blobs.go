package memory

import (
	"bytes"
	"context"
	"io"
	"maps"
	"slices"
	"sync"

	"github.com/sagabus/sagabus/claimcheck"
)

// Blobs keeps blobs.
type Blobs struct {
	mu         sync.Mutex
	containers map[string]map[string][]byte
}

// NewBlobs returns a store with no blobs.
func NewBlobs() *Blobs {
	return &Blobs{containers: map[string]map[string][]byte{}}
}

// Put implements [claimcheck.Store].
func (b *Blobs) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	content, err := io.ReadAll(contextReader{ctx, r})
	if err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.containers[k.Container] == nil {
		b.containers[k.Container] = map[string][]byte{}
	}
	b.containers[k.Container][k.Name] = content
	return nil
}

// Open implements [claimcheck.Store].
func (b *Blobs) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	content, found := b.containers[k.Container][k.Name]
	if !found {
		return nil, claimcheck.ErrNotFound
	}
	return io.NopCloser(contextReader{ctx, bytes.NewReader(content)}), nil
}

// Delete implements [claimcheck.Store].
func (b *Blobs) Delete(ctx context.Context, k claimcheck.Key) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.containers[k.Container], k.Name)
	return nil
}

// Names implements [claimcheck.Lister]. The names are sorted.
func (b *Blobs) Names(_ context.Context, container string) ([]string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.containers[container])), nil
}

// Close does nothing.
func (b *Blobs) Close() error { return nil }

type contextReader struct {
	ctx    context.Context
	source io.Reader
}

func (r contextReader) Read(p []byte) (int, error) {
	if err := r.ctx.Err(); err != nil {
		return 0, err
	}
	return r.source.Read(p)
}
