// Package bodies is the claim check policy: which bodies go to the blob store,
// and when they leave it.
package bodies

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/ledger"
	"github.com/sagabus/sagabus/internal/storage"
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
	// Upload names the blob that packing made, if it made one.
	Upload string
}

// Pack encodes a new message, with its body in a blob if it is large.
func Pack(ctx context.Context, b *storage.Backend, e *envelope.Envelope) (Packed, error) {
	return pack(ctx, b, e, maxInline, maxNew(b))
}

// PackSmall is Pack for a message that needs no blob, and returns nil for any other.
func PackSmall(b *storage.Backend, e *envelope.Envelope) []byte {
	if len(e.Data) > maxInline {
		return nil
	}
	if wire, err := e.MarshalJSON(); err == nil && len(wire) <= maxNew(b) {
		return wire
	}
	return nil
}

func maxNew(b *storage.Backend) int { return min(b.Transport.Limits().MaxBytes, maxPacked) - room }

// Repack encodes a received message, and moves its body only if it must.
func Repack(ctx context.Context, b *storage.Backend, e *envelope.Envelope) (Packed, error) {
	limit := b.Transport.Limits().MaxBytes
	return pack(ctx, b, e, limit, limit)
}

func pack(ctx context.Context, b *storage.Backend, e *envelope.Envelope, maxBody, maxWire int) (Packed, error) {
	if len(e.Data) <= maxBody {
		wire, err := e.MarshalJSON()
		if err != nil {
			return Packed{}, storage.Refuse(err)
		}
		if len(wire) <= maxWire || e.InBlob() && len(wire) <= b.Transport.Limits().MaxBytes {
			return Packed{Wire: wire}, nil
		}
	}
	if e.InBlob() {
		return Packed{}, errAttributes
	}
	name, ref := Locate(b.NewID())
	content, light := e.Data, *e
	light.Data, light.Binary, light.DataRef, light.DataSize = nil, false, ref, len(content)
	wire, err := light.MarshalJSON()
	// Half, since a blob's message cannot be made smaller when it later fails.
	if err == nil && len(wire) > maxWire/2 && len(e.Headers) > 0 {
		line, _ := envelope.Encode(e.Headers) // strings cannot fail
		content = append(append(line, '\n'), content...)
		light.Headers, light.Encoding = nil, withHeaders
		wire, err = light.MarshalJSON()
	}
	if err != nil {
		return Packed{}, storage.Refuse(err)
	}
	if len(wire) > maxWire {
		return Packed{}, errAttributes
	}
	if err := b.Upload(ctx, name, content); err != nil {
		return Packed{}, err
	}
	return Packed{Wire: wire, Upload: name}, nil
}

var errAttributes = fmt.Errorf("%w: the envelope's attributes alone do not fit; shorten its ids and names", transport.ErrTooLarge)

// KnowsEncoding reports whether this build can read the message's body.
func KnowsEncoding(e *envelope.Envelope) bool {
	return e.Encoding == "" || e.Encoding == withHeaders && e.InBlob()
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
// look like a message whose body was lost.
func Empty(ctx context.Context, b *storage.Backend, name string) error {
	return b.Upload(ctx, name, []byte(consumedMark+"1"))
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
