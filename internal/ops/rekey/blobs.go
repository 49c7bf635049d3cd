package rekey

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/streams"
)

// parallelBlobs is low because a driver buffers some megabytes for each upload.
const parallelBlobs = 4

var errReplaced = errors.New("the blob was replaced while it was being resealed")

func (w *walk) ownContainer() string { return w.WithoutPrefix(w.Blob("").Container) }

func (w *walk) namedContainers() ([]string, error) {
	containers := []string{w.ownContainer()}
	for _, name := range w.Containers {
		folded, err := names.Container(w.Prefix, name)
		if err != nil {
			return nil, inspect.Invalid("%w", err)
		}
		containers = append(containers, folded)
	}
	return containers, nil
}

func (w *walk) blobs(ctx context.Context, named []string) error {
	lister, lists := w.Blobs.(claimcheck.Lister)
	if !lists {
		if w.HasBlobs() {
			w.noteUnseen("this blob store cannot list its blobs")
		}
		return nil
	}
	for _, container := range w.places(ledger.InBlobs, named) {
		all, err := lister.Names(ctx, w.Queue(container))
		if err != nil {
			return fmt.Errorf("the container %s: %w", w.Queue(container), err)
		}
		calls, going := errgroup.WithContext(ctx)
		calls.SetLimit(parallelBlobs)
		for i := 0; i < len(all) && going.Err() == nil; i++ {
			calls.Go(func() error { return w.blob(going, container, all[i]) })
			w.Progress.Report("the container "+container, i+1, len(all))
		}
		if err := errors.Join(calls.Wait(), ctx.Err()); err != nil {
			return fmt.Errorf("the container %s: %w", w.Queue(container), err)
		}
	}
	return nil
}

func (w *walk) blob(ctx context.Context, container, name string) error {
	key, one := claimcheck.Key{Container: w.Queue(container), Name: name}, Counts{Blobs: 1}
	var sealedWith string
	// A blob that changes under a call fails that call, and the next try sees how it stands.
	err := w.Retry(ctx, func() error {
		start, err := w.BlobStart(ctx, key)
		if err == nil {
			sealedWith, err = seal.KeyOf(start)
		}
		switch isOwn := container == w.ownContainer(); {
		case err != nil:
			return err
		case isOwn && bodies.IsConsumed(start), sealedWith == "" && w.Unencrypted.Has(container):
		case !w.isStale(sealedWith):
			w.count(one, sealedWith)
		default:
			// A salt is new in each write, and the bus's own blobs are only ever emptied.
			if err = w.resealBlob(ctx, key, start, isOwn || sealedWith != ""); err == nil {
				w.countResealed(one)
			}
		}
		return err
	})
	if err == nil || errors.Is(err, claimcheck.ErrNotFound) {
		return nil
	}
	if sealedWith != "" {
		w.count(one, sealedWith)
	}
	return w.passOver(fmt.Sprintf("the blob %s/%s", container, name), err)
}

// resealBlob streams a blob onto itself, unless someone else has replaced it by the end.
func (w *walk) resealBlob(ctx context.Context, key claimcheck.Key, start []byte, doesStartTell bool) error {
	if container := w.WithoutPrefix(key.Container); container != w.ownContainer() {
		ledger.NoteKeyUse(ctx, w.Backend, ledger.InBlobs, container)
	}
	stored, err := w.Blobs.Open(ctx, key)
	if err != nil {
		return err
	}
	defer stored.Close()
	read := sha256.New()
	content, err := w.UnsealBlob(key, io.TeeReader(stored, read))
	if err != nil {
		return err
	}
	return streams.PutInTurn(ctx, w.Backend, key, w.SealBlob(key, content), func() (err error) {
		before, now := start, []byte(nil)
		if doesStartTell {
			now, err = w.BlobStart(ctx, key)
		} else {
			before = read.Sum(nil)
			now, err = w.hashOf(ctx, key)
		}
		if err == nil && !bytes.Equal(before, now) {
			return errReplaced
		}
		return err
	})
}

func (w *walk) hashOf(ctx context.Context, key claimcheck.Key) ([]byte, error) {
	stored, err := w.Blobs.Open(ctx, key)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	hash := sha256.New()
	_, err = io.Copy(hash, stored)
	return hash.Sum(nil), err
}
