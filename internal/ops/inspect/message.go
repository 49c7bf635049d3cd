package inspect

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/browse"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Message is a message as it was seen in a queue. Its texts are users' own.
type Message struct {
	// Ref names these very bytes. An ID may be shared by several sources, and by
	// the copies of a message for several saga instances.
	Ref           string            `json:"ref"`
	ID            string            `json:"id"`
	Type          string            `json:"type"`
	Source        string            `json:"source,omitempty"`
	CorrelationID string            `json:"correlationId,omitempty"`
	SentAt        time.Time         `json:"sentAt,omitzero"`
	Headers       map[string]string `json:"headers,omitempty"`
	// Queue is where it is, and Service where a retry sends it.
	Queue   string `json:"queue"`
	Service string `json:"service,omitempty"`
	Size    int    `json:"size"`
	// DroppedAt is when the server will delete a message of another program.
	DroppedAt time.Time         `json:"droppedAt,omitzero"`
	Failure   *envelope.Failure `json:"failure,omitempty"`
	// IsStale is set if sagas may have forgotten whether they handled it.
	IsStale bool `json:"olderThanRetention,omitempty"`
	// IsUndo is set if a saga's compensation waits for it.
	IsUndo bool `json:"isUndo,omitempty"`
	// Cause is the ID of its [Cause], and Sagas are those that it is for or that caused it.
	// Only a poison message has them.
	Cause string     `json:"cause,omitempty"`
	Sagas []SagaLink `json:"sagas,omitempty"`

	envelope *envelope.Envelope
	// blobUsers counts the messages of its poison queue that name its blob. A crash
	// can leave several copies there, and only the last to go may free the blob.
	// It is nil for a message that was found by its record.
	blobUsers *atomic.Int64
}

// Envelope returns the message as it was read. The caller must not change it.
func (m Message) Envelope() *envelope.Envelope { return m.envelope }

func (in *Inspector) read(queue string, d transport.Delivery) Message {
	m := Message{Ref: failures.RefOf(d.Body), Queue: queue, DroppedAt: d.ExpiresAt}
	e, err := bodies.Parse(in.backend, d.Body)
	if err != nil {
		e = &envelope.Envelope{Data: d.Body, Binary: true}
		e.ID, e.Type = m.Ref, envelope.TypeUnreadable
		e.Failure = &envelope.Failure{Error: cmp.Or(d.DeadLettered, envelope.ErrorText(err)), Time: d.EnqueuedAt}
	}
	m.envelope, m.Failure = e, e.Failure
	m.ID, m.Type, m.Source, m.CorrelationID, m.Headers = e.ID, e.Type, e.Source, collect.Correlation(e), e.Headers
	m.SentAt, m.Size = cmp.Or(e.Time, d.EnqueuedAt), max(len(e.Data), e.DataSize)
	due := cmp.Or(e.DueAt, m.SentAt)
	m.IsStale = !due.IsZero() && time.Since(due) > in.backend.Retention
	m.IsUndo = e.Receipt == envelope.ReceiptAlways && e.ReplySaga != envelope.Address{}
	return m
}

// IsUnreadable reports whether the body is all of a message that was no envelope.
func (m Message) IsUnreadable() bool { return m.Type == envelope.TypeUnreadable }

// Detail is a message with its body, in the first of the forms that fits.
type Detail struct {
	Message
	JSON   json.RawMessage `json:"body,omitempty"`
	Text   string          `json:"bodyText,omitempty"`
	Binary []byte          `json:"bodyBase64,omitempty"`
	// BodyError says why there is no body to show.
	BodyError string `json:"bodyError,omitempty"`
	// IsEncrypted means that the reason is a key that is missing here.
	IsEncrypted bool `json:"isEncrypted,omitempty"`
}

// Body returns the bytes of whichever form the body has.
func (d Detail) Body() []byte {
	switch {
	case d.JSON != nil:
		return d.JSON
	case d.Binary != nil:
		return d.Binary
	}
	return []byte(d.Text)
}

// Open fetches a message's body, from the blob store if it is there.
func (in *Inspector) Open(ctx context.Context, m Message) (Detail, error) {
	d := Detail{Message: m}
	whole, body, err := bodies.Open(ctx, in.backend, m.envelope)
	switch {
	case IsBodyGone(err) || errors.Is(err, seal.ErrNoKey):
		d.BodyError, d.IsEncrypted = err.Error(), errors.Is(err, seal.ErrNoKey)
		return d, nil
	case err != nil:
		return d, err
	case whole.HasProtobufContent():
		if d.JSON = codec.ProtobufAsJSON(whole.Type, body); d.JSON == nil {
			d.Binary = body
		}
	case !utf8.Valid(body):
		d.Binary = body
	case json.Valid(body):
		d.JSON = body
	default:
		d.Text = string(body)
	}
	d.Headers = whole.Headers
	return d, nil
}

// IsBodyGone reports whether asking for a body again would be of no use.
func IsBodyGone(err error) bool { return storage.IsRefusal(err) || errors.Is(err, bodies.ErrConsumed) }

// Peek returns messages from the head of a queue. Where the transport can peek,
// it leases none and so may return fewer than the queue has: a host that owns
// the queue would count a lease as an attempt.
func (in *Inspector) Peek(ctx context.Context, queue string, limit int) ([]Detail, error) {
	d, err := in.recorded(ctx)
	if err != nil {
		return nil, err
	}
	if !d.isPoisonQueue(queue) {
		if queue, err = in.serviceName(queue); err != nil {
			return nil, err
		}
	}
	var found []Message
	if peeker, peeks := in.backend.Transport.(transport.Peeker); peeks {
		var head []transport.Delivery
		head, err = peeker.Peek(ctx, in.backend.Queue(queue), limit)
		for _, delivery := range head {
			found = append(found, in.read(queue, delivery))
		}
	} else {
		_, err = in.Sweep(ctx, queue, limit, func(s *browse.Sweeper, batch []transport.Delivery) bool {
			for _, delivery := range batch {
				found = append(found, in.read(queue, delivery))
			}
			s.Hold(batch...)
			return true
		})
	}
	if errors.Is(err, transport.ErrQueueNotFound) {
		return nil, in.noQueue(queue)
	} else if err != nil {
		return nil, err
	}
	return each(ctx, found, in.Open)
}
