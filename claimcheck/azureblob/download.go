package azureblob

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"
	"strconv"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/azure"
)

// The SDK does not retry a response that breaks off in its body.
const bodyTries = 3

var errChanged = errors.New("it was replaced or deleted during the read; read it again")

// download reads a blob one whole piece at a time, so that every request has a
// time limit however slow the reader is. All pieces must have the first's ETag.
type download struct {
	ctx  context.Context
	key  claimcheck.Key
	blob *blockblob.Client

	etag          *azcore.ETag
	fetched, size int64
	piece, unread []byte
	err           error
}

func (s *store) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	d := &download{ctx: ctx, key: k, blob: s.blob(k)}
	switch err := d.fetch(); {
	case isBlobMissing(err):
		return nil, explain("read", k, claimcheck.ErrNotFound)
	case err != nil && azure.Code(err) != "InvalidRange": // an empty blob has no first byte
		return nil, explain("read", k, err)
	}
	return d, nil
}

func (d *download) Read(p []byte) (int, error) {
	if d.err == nil {
		d.err = d.ctx.Err()
	}
	if d.err == nil && len(d.unread) == 0 {
		if d.fetched == d.size {
			return 0, io.EOF
		}
		err := d.fetch()
		if code := azure.Code(err); isBlobMissing(err) || code == "ConditionNotMet" || code == "InvalidRange" {
			err = errChanged
		}
		d.err = explain("read", d.key, err)
	}
	if d.err != nil {
		return 0, d.err
	}
	n := copy(p, d.unread)
	d.unread = d.unread[n:]
	return n, nil
}

func (d *download) Close() error {
	d.piece, d.unread, d.err = nil, nil, fs.ErrClosed
	return nil
}

func (d *download) fetch() error {
	for try := 1; ; try++ {
		got, err := d.blob.DownloadStream(d.ctx, &blob.DownloadStreamOptions{
			Range:            blob.HTTPRange{Offset: d.fetched, Count: pieceBytes},
			AccessConditions: &blob.AccessConditions{ModifiedAccessConditions: &blob.ModifiedAccessConditions{IfMatch: d.etag}},
		})
		if err != nil {
			return err
		}
		if err = d.accept(got); err == nil || try == bodyTries {
			return err
		}
	}
}

func (d *download) accept(got blob.DownloadStreamResponse) error {
	defer got.Body.Close()
	if got.ContentLength != nil && *got.ContentLength == 0 && d.fetched == 0 {
		return nil
	}
	if got.ContentRange == nil || got.ETag == nil {
		return errors.New("the response has no Content-Range or no ETag; check the proxy")
	}
	_, total, _ := strings.Cut(*got.ContentRange, "/")
	size, err := strconv.ParseInt(total, 10, 64)
	if err != nil || size <= d.fetched {
		return fmt.Errorf("the response has the unexpected Content-Range %q", *got.ContentRange)
	}
	length := int(min(size-d.fetched, pieceBytes))
	d.piece = slices.Grow(d.piece[:0], length)[:length]
	if _, err := io.ReadFull(got.Body, d.piece); err != nil {
		// Not wrapped: an io.EOF here must not pass for the end of the blob.
		return errors.Join(d.ctx.Err(), errors.New("the response broke off: "+err.Error()))
	}
	d.etag, d.size, d.unread = got.ETag, size, d.piece
	d.fetched += int64(length)
	return nil
}
