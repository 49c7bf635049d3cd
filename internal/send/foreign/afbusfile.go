package foreign

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/interop/afbus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// fileScheme starts the dataref of a body that is still in AFBus's container.
const fileScheme = "afbus:"

func fileKey(b *storage.Backend, name string) claimcheck.Key {
	return claimcheck.Key{Container: names.Queue(b.Prefix, afbus.FileContainer), Name: name}
}

// HasFile reports whether a message's body must be adopted before it is read.
func HasFile(e *envelope.Envelope) bool {
	return e.InBlob() && strings.HasPrefix(e.DataRef, fileScheme)
}

// Adopt moves a large AFBus body into a blob of ours, which then lives as any
// other does. Its name follows from the file's, so a later delivery finds it.
func Adopt(ctx context.Context, b *storage.Backend, e *envelope.Envelope) error {
	file := fileKey(b, strings.TrimPrefix(e.DataRef, fileScheme))
	if err := names.Blob(file.Name); err != nil {
		return storage.Refuse(err)
	}
	ours, ref := bodies.Locate(envelope.Derive(fileScheme, file.Name))
	body, err := readFile(ctx, b, file)
	if errors.Is(err, claimcheck.ErrNotFound) {
		if body, err = b.Download(ctx, ours, 0); errors.Is(err, claimcheck.ErrNotFound) {
			err = storage.Refuse(fmt.Errorf("the AFBus body %s/%s is missing: check that both services use one storage account", file.Container, file.Name))
		}
	} else if err == nil {
		if err = b.Upload(ctx, ours, body); err == nil {
			err = b.Retry(ctx, func() error { return b.Blobs.Delete(ctx, file) })
		}
	}
	if err == nil {
		e.DataRef, e.DataSize = ref, len(body)
	}
	return err
}

func readFile(ctx context.Context, b *storage.Backend, file claimcheck.Key) (body []byte, err error) {
	err = b.Retry(ctx, func() error {
		r, err := b.OpenBlob(ctx, file)
		if err != nil {
			return err
		}
		defer r.Close()
		body, err = io.ReadAll(io.LimitReader(r, int64(b.MaxBody)+1))
		return err
	})
	if err != nil {
		return nil, err
	}
	if len(body) > b.MaxBody {
		return nil, storage.Refuse(fmt.Errorf("the AFBus body %s is over the limit of %d bytes: raise backend.WithMaxBodySize", file.Name, b.MaxBody))
	}
	if body, err = afbus.WithoutTypeNames(body); err != nil {
		return nil, storage.Refuse(fmt.Errorf("the AFBus message with the blob %s is malformed: %w", file.Name, err))
	}
	return body, nil
}
