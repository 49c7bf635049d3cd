package storage_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/seam"
)

// overtaken is a store in which a change cuts the first read short.
type overtaken struct {
	claimcheck.Store
	change func(claimcheck.Key) error
}

func (o *overtaken) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	change := o.change
	if o.change = nil; change == nil {
		return o.Store.Open(ctx, k)
	}
	cut := iotest.ErrReader(errors.New("the blob was replaced or deleted while it was read"))
	return io.NopCloser(io.MultiReader(strings.NewReader("the start of the old content"), cut)), change(k)
}

func TestADownloadThatAChangeOvertakesSeesTheChange(t *testing.T) {
	ctx, blobs := t.Context(), &overtaken{Store: memory.NewBlobs()}
	opened := backend.New(memory.NewTransport(), memory.NewStore(), blobs)
	defer opened.Close()
	b := seam.Open(opened)

	blobs.change = func(k claimcheck.Key) error { return blobs.Put(ctx, k, strings.NewReader("new")) }
	if content, err := b.Download(ctx, "data", 0); err != nil || string(content) != "new" {
		t.Errorf("a replaced blob gave %q, %v", content, err)
	}
	blobs.change = func(k claimcheck.Key) error { return blobs.Delete(ctx, k) }
	if _, err := b.Download(ctx, "data", 0); !errors.Is(err, claimcheck.ErrNotFound) {
		t.Errorf("a deleted blob gave %v", err)
	}
}
