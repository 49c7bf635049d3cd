// Package bodies is the claim check policy: which bodies go to the blob store,
// and when they leave it.
package bodies

import (
	"bytes"
	"context"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxInline = 64 << 10
	// room is kept free in a new envelope for counters and a failure note.
	room = 4 << 10
	// maxPacked lets any packed envelope fit a row of the store too.
	maxPacked = 192 << 10

	refScheme = "sagabus:"
	folder    = "messages/"
	// withHeaders is the encoding of a blob that starts with a line of headers,
	// for when those alone would not fit the transport.
	withHeaders = "headers"
)

// ErrConsumed reports a duplicate of a message that was handled in full.
var ErrConsumed = errors.New("the message was already handled")

// consumedMark and a version replace a body that is no longer needed. No JSON
// starts so.
const consumedMark = "\x00sagabus consumed "

// Packed is an envelope that fits the transport.
type Packed struct {
	Wire []byte
	// Upload is the blob that packing made, or nil. The caller must settle it.
	*ledger.Upload
}

// Pack encodes a new message, with its body in a blob if it is large.
func Pack(ctx context.Context, b *storage.Backend, h ledger.Holder, e *envelope.Envelope) (Packed, error) {
	return pack(ctx, b, h, e, maxInline, maxNew(b))
}

// PackSmall is Pack for a message that needs no blob, and returns nil for any other.
func PackSmall(b *storage.Backend, e *envelope.Envelope) []byte {
	if len(e.Data) > maxInline {
		return nil
	}
	if wire, err := e.Wire(b.Keys); err == nil && len(wire) <= maxNew(b) {
		return wire
	}
	return nil
}

func maxNew(b *storage.Backend) int { return min(b.Transport.Limits().MaxBytes, maxPacked) - room }

// Repack encodes a received message, and moves its body only if it must.
func Repack(ctx context.Context, b *storage.Backend, h ledger.Holder, e *envelope.Envelope) (Packed, error) {
	limit := b.Transport.Limits().MaxBytes
	return pack(ctx, b, h, e, limit, limit)
}

func pack(ctx context.Context, b *storage.Backend, h ledger.Holder, e *envelope.Envelope, maxBody, maxWire int) (Packed, error) {
	e, _ = unsealed(b, e) // one that does not open travels as it is
	if len(e.Data) <= maxBody {
		wire, err := e.Wire(b.Keys)
		if err != nil {
			return Packed{}, storage.Refuse(err)
		}
		if len(wire) <= maxWire || (e.InBlob() || e.IsSealed()) && len(wire) <= b.Transport.Limits().MaxBytes {
			return Packed{Wire: wire}, nil
		}
	}
	if e.InBlob() || e.IsSealed() {
		return Packed{}, errAttributes
	}
	_, ref := Locate(uuid.Nil.String()) // as long as the real one
	content, light := e.Data, *e
	light.Data, light.Binary, light.DataRef, light.DataSize = nil, false, ref, len(content)
	wire, err := light.Wire(b.Keys)
	// Half, since a blob's message cannot be made smaller when it later fails.
	if err == nil && len(wire) > maxWire/2 && len(e.Headers) > 0 {
		line, _ := envelope.Encode(e.Headers) // strings cannot fail
		content = append(append(line, '\n'), content...)
		light.Headers, light.Encoding = nil, withHeaders
		wire, err = light.Wire(b.Keys)
	}
	if err != nil {
		return Packed{}, storage.Refuse(err)
	}
	if len(wire) > maxWire {
		return Packed{}, errAttributes
	}
	sum := sha256.Sum256(content)
	return upload(ctx, b, h, light, string(b.Keys.Digest(sum[:])), func(name string) error { return b.Upload(ctx, name, content) })
}

var errAttributes = fmt.Errorf("%w: the envelope's attributes alone do not fit; shorten its ids and names", transport.ErrTooLarge)

// KnowsEncoding reports whether this build can read the message's body.
func KnowsEncoding(e *envelope.Envelope) bool {
	return e.Encoding == "" || e.IsSealed() || e.Encoding == withHeaders && e.InBlob()
}

// Locate returns the name of the blob with a UUID, and the dataref that points to it.
func Locate(id string) (name, ref string) { return folder + id, refScheme + folder + id }

// BlobOf returns the name of the message's blob, if it has one in our store.
func BlobOf(e *envelope.Envelope) (string, bool) {
	id, ours := strings.CutPrefix(e.DataRef, refScheme+folder)
	if !ours || !e.InBlob() || len(id) != len(uuid.Nil.String()) || uuid.Validate(id) != nil {
		return "", false
	}
	return folder + id, true
}

// Open returns a message's body, and its envelope with all its headers.
func Open(ctx context.Context, b *storage.Backend, e *envelope.Envelope) (*envelope.Envelope, []byte, error) {
	e, err := unsealed(b, e)
	if err != nil {
		return nil, nil, err
	}
	if !KnowsEncoding(e) {
		return nil, nil, storage.Refuse(fmt.Errorf("the body has the encoding %.40q, which this build does not know: upgrade Sagabus", e.Encoding))
	}
	if !e.InBlob() {
		return e, e.Data, nil
	}
	name, ours := BlobOf(e)
	if !ours {
		return nil, nil, storage.Refuse(errors.New(`the "dataref" points outside this back end's blob store and is never fetched: put the body in "data"`))
	}
	content, err := b.Download(ctx, name, e.DataSize)
	switch {
	case errors.Is(err, claimcheck.ErrNotFound):
		return nil, nil, storage.Refuse(fmt.Errorf("the body's blob %s is missing: check that sender and receiver use one blob store, and that no lifecycle rule empties it", name))
	case err != nil:
		return nil, nil, err
	case IsConsumed(content):
		return nil, nil, ErrConsumed
	case e.Encoding != withHeaders:
		return e, content, nil
	}
	line, body, _ := bytes.Cut(content, []byte("\n"))
	whole := *e
	whole.Headers = nil
	if err := json.Unmarshal(line, &whole.Headers); err != nil {
		return nil, nil, storage.Refuse(fmt.Errorf("the headers in the blob %s are damaged: %w", name, err))
	}
	return &whole, body, nil
}

// IsConsumed reports whether a blob's content is the mark that Empty leaves.
func IsConsumed(content []byte) bool { return bytes.HasPrefix(content, []byte(consumedMark)) }

// Empty replaces a blob with a small mark. Deleting it would make a duplicate
// look like a message whose body was lost. The mark is never sealed.
func Empty(ctx context.Context, b *storage.Backend, name string) error {
	return ledger.WipeBlob(ctx, b, b.Blob(name), func() error { return b.Blobs.Put(ctx, b.Blob(name), strings.NewReader(consumedMark+"1")) })
}

// Consume frees the blob of a message that the service is done with, and has
// the service's housekeeping delete the mark later.
func Consume(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) error {
	name, ours := BlobOf(e)
	if !ours || !b.HasBlobs() {
		return nil
	}
	if err := Empty(ctx, b, name); err != nil || !b.HasStore() {
		return err
	}
	shard := ledger.For(b, service, name)
	_, err := shard.Write(ctx, shard.Retain(ledger.Expiry{Blobs: []string{name}}))
	return err
}

// Discard deletes the blob, if any, of a message that nobody will read. A failure only
// wastes space, so it is logged and not returned.
func Discard(ctx context.Context, b *storage.Backend, e *envelope.Envelope) {
	name, ours := BlobOf(e)
	if !ours {
		return
	}
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	if err := ledger.DeleteBlob(ctx, b, b.Blob(name)); err != nil {
		b.Logger.Warn("an unused blob could not be deleted", "blob", name, "error", err)
	}
}
