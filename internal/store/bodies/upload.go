package bodies

import (
	"cmp"
	"context"
	"errors"
	"io"
	"strconv"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// upload gives an envelope with no body its blob: that of an earlier try of the
// same send, or a new one that put fills. The digest stands for the content.
func upload(ctx context.Context, b *storage.Backend, h ledger.Holder, e envelope.Envelope, digest string, put func(name string) error) (Packed, error) {
	if !b.HasBlobs() {
		return Packed{}, put("") // the stand-in's error names the cure
	}
	id, err := fingerprint(b, e, digest)
	if err != nil {
		return Packed{}, storage.Refuse(err)
	}
	u := ledger.ReuseUpload(ctx, b, h, id, func(name string) bool { return checkWhole(ctx, b, name) == nil })
	if u == nil {
		name := ledger.BlobName(b, folder, id)
		if u, err = ledger.NewUpload(ctx, b, h, name, id, func() error { return put(name) }); err != nil {
			return Packed{}, err
		}
	}
	e.DataRef = refScheme + u.Blob()
	wire, err := e.Wire(b.Keys)
	return Packed{Wire: wire, Upload: u}, err
}

// fingerprint is the same for messages that may share a blob. When one of them is
// done, the others are dropped as duplicates, so they may differ only in what
// changes from try to try. A time to live counts, since one copy could expire while
// the other is still wanted. Due times must be close, or the later copy would come
// after the mark of the consumed body has gone.
func fingerprint(b *storage.Backend, e envelope.Envelope, digest string) (string, error) {
	e.Time, e.TraceParent, e.TraceState, e.DataRef = time.Time{}, "", "", ""
	e.DueAt, e.Progress = e.DueAt.Truncate(b.Retention/2), envelope.Progress{}
	hasFailed := e.Failure != nil
	e.Failure = nil
	attributes, err := envelope.Marshal(&e)
	return envelope.Derive(string(attributes), strconv.FormatBool(hasFailed), digest), err
}

// checkWhole returns nil if a blob exists and still holds its body.
func checkWhole(ctx context.Context, b *storage.Backend, name string) error {
	return b.Retry(ctx, func() error {
		r, err := b.Blobs.Open(ctx, b.Blob(name))
		if err != nil {
			return err
		}
		defer r.Close()
		start, err := io.ReadAll(io.LimitReader(r, int64(len(consumedMark))))
		if IsConsumed(start) {
			return storage.Refuse(ErrConsumed)
		}
		return err
	})
}

// Copy is Repack for a message that may also stay where it is. It gets a blob of
// its own, so that the end of either copy leaves the other's body alone.
func Copy(ctx context.Context, b *storage.Backend, h ledger.Holder, e *envelope.Envelope) (Packed, error) {
	original, ours := BlobOf(e)
	if !ours {
		return Repack(ctx, b, h, e)
	}
	e, err := unsealed(b, e)
	if err != nil {
		return Packed{}, storage.Refuse(err) // a blob opens only under its own name
	}
	if err := checkWhole(ctx, b, original); storage.IsRefusal(err) || errors.Is(err, claimcheck.ErrNotFound) {
		return Repack(ctx, b, h, e) // there is no body to lose, and the receiver says why
	} else if err != nil {
		return Packed{}, err
	}
	return upload(ctx, b, h, *e, original, func(name string) error {
		r, err := b.OpenBlob(ctx, b.Blob(original))
		if err != nil {
			return err
		}
		defer r.Close()
		return b.Blobs.Put(ctx, b.Blob(name), b.SealBlob(b.Blob(name), r))
	})
}

// Arrived tells housekeeping that a message's blob is in use, in case its sender
// could not. Every receiver calls it before it puts a message back or hands it on.
func Arrived(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) error {
	name, ours := BlobOf(e)
	if !ours {
		return nil
	}
	err := ledger.MarkInUse(ctx, b, service, name)
	// A message in a poison queue was noted for the service in which it failed.
	if f := e.Failure; f != nil && f.Service != service && ledger.IsKey(f.Service) {
		err = cmp.Or(err, ledger.MarkInUse(ctx, b, f.Service, name))
	}
	return err
}
