package azureblob

import (
	"bytes"
	"context"
	"crypto/rand"
	"encoding/base64"
	"fmt"
	"io"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/azure"
)

const parallelBlocks = 3

func (s *store) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	// Most blobs are small, so the first piece grows as it is read.
	first, err := io.ReadAll(io.LimitReader(r, pieceBytes))
	if err != nil {
		return explain("write", k, err)
	}
	if len(first) == pieceBytes {
		return explain("write", k, s.putBlocks(ctx, k, first, r))
	}
	return explain("write", k, s.inContainer(ctx, k, func() error {
		_, err := s.blob(k).Upload(ctx, body(first), nil)
		return err
	}))
}

// putBlocks stages blocks, which no reader sees before the final commit.
func (s *store) putBlocks(ctx context.Context, k claimcheck.Key, piece []byte, rest io.Reader) error {
	blob := s.blob(k)
	stages, staging := errgroup.WithContext(ctx)
	stages.SetLimit(parallelBlocks)
	// A blob's block ids must differ between writers and be equally long. These
	// are as long as the SDK's, whose upload to this name may have been cut off.
	upload := rand.Text()
	var ids []string
	var readErr error
	staged := make(chan []byte, parallelBlocks+1) // buffers to use again
	for len(piece) > 0 && readErr == nil && staging.Err() == nil {
		id, block := base64.StdEncoding.EncodeToString(fmt.Appendf(nil, "%.26s%038d", upload, len(ids))), piece
		ids = append(ids, id)
		stages.Go(func() error {
			err := s.inContainer(staging, k, func() error {
				_, err := blob.StageBlock(staging, id, body(block), nil)
				return err
			})
			if err == nil {
				staged <- block
			}
			return err
		})
		if len(piece) < pieceBytes {
			break
		}
		next := new(bytes.Buffer)
		select {
		case free := <-staged:
			next = bytes.NewBuffer(free[:0])
		default:
		}
		next.Grow(pieceBytes + bytes.MinRead)
		// io.ReadFull would make a source's own ErrUnexpectedEOF look like its end.
		_, readErr = next.ReadFrom(io.LimitReader(rest, pieceBytes))
		piece = next.Bytes()
	}
	for _, err := range []error{readErr, stages.Wait(), ctx.Err()} {
		if err != nil {
			return err
		}
	}
	_, err := blob.CommitBlockList(ctx, ids, nil)
	return err
}

func (s *store) inContainer(ctx context.Context, k claimcheck.Key, request func() error) error {
	return s.account.Use(ctx, azure.Resource{
		Kind: "container", Name: k.Container, IsMissing: isContainerMissing,
		Create: func(ctx context.Context) error {
			_, err := s.service.CreateContainer(ctx, k.Container, nil)
			return err
		},
	}, request)
}

func body(content []byte) io.ReadSeekCloser { return streaming.NopCloser(bytes.NewReader(content)) }
