// Package envelope is the wire format: a structured CloudEvents 1.0 JSON event.
package envelope

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"strconv"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/seal"
)

// Types of the messages that the bus itself sends.
const (
	// TypeUnreadable carries bytes that were no envelope to the poison queue.
	TypeUnreadable = "sagabus.Unreadable"
	// TypeReceipt carries a [Receipt].
	TypeReceipt = "sagabus.Receipt"
	// TypeSessionTurn tells a service that a session's log has a new entry.
	TypeSessionTurn = "sagabus.SessionTurn"
	// TypeLimitTurn has a service look at the messages that wait for a limit.
	TypeLimitTurn = "sagabus.LimitTurn"
)

// Values of Attributes.Receipt.
const (
	ReceiptOnFailure = "failure"
	ReceiptAlways    = "always"
)

// Attributes are the parts of an envelope that travel as plain JSON members.
// Those of our own invention start with "sb".
type Attributes struct {
	ID          string    `json:"id"`
	Source      string    `json:"source"`
	Type        string    `json:"type"`
	Subject     string    `json:"subject,omitempty"`
	Time        time.Time `json:"time,omitzero"`
	ContentType string    `json:"datacontenttype,omitempty"`

	CorrelationID string    `json:"correlationid,omitempty"`
	CausationID   string    `json:"causationid,omitempty"`
	ExpiresAt     time.Time `json:"expirytime,omitzero"`
	Session       string    `json:"partitionkey,omitempty"`
	TraceParent   string    `json:"traceparent,omitempty"`
	TraceState    string    `json:"tracestate,omitempty"`
	ReplyTo       string    `json:"replyto,omitempty"`

	// CauseConversation and TraceLink are set for a message that begins a conversation.
	// They are the correlation id and the trace parent of what caused it.
	CauseConversation string `json:"sbcause,omitempty"`
	TraceLink         string `json:"sbtracelink,omitempty"`

	// DataRef names the blob that holds a large body, and DataSize is the body's length.
	// Encoding is set if the blob holds more than the body, such as the headers.
	DataRef  string `json:"dataref,omitempty"`
	DataSize int    `json:"sbsize,omitempty"`
	Encoding string `json:"sbencoding,omitempty"`

	// DueAt is when the message may be handled. If the queue cannot delay it that long,
	// it arrives early and is put back.
	DueAt       time.Time `json:"sbdue,omitzero"`
	Cancellable bool      `json:"sbcancellable,omitempty"`
	// Schedule tells apart the times that one id was scheduled.
	Schedule  string `json:"sbschedule,omitempty"`
	Topic     string `json:"sbtopic,omitempty"`
	InReplyTo string `json:"sbinreplyto,omitempty"`
	// Receipt asks the receiver to tell ReplyTo how the handling ended.
	Receipt string `json:"sbreceipt,omitempty"`
	// To is the saga run that the message is for, and ReplySaga the one that
	// its replies are for.
	To        Address `json:"sbto,omitzero"`
	ReplySaga Address `json:"sbreplysaga,omitzero"`
	// Origin is the service and the saga run that caused the message, if another sent it.
	Origin string `json:"sborigin,omitempty"`
	// Tick names the schedule and numbers the copy of a recurring message, until it has arrived.
	Tick string `json:"sbtick,omitempty"`
	// Only names the one handler that may take the message.
	Only string `json:"sbonly,omitempty"`
	// Deferrals is part of the identity, so that a resumed message is not taken for a duplicate.
	Deferrals int `json:"sbround,omitempty"`
	// Via lists the services that forwarded the message, with spaces between.
	Via string `json:"sbvia,omitempty"`
}

// Envelope is a message with all that the bus knows about it.
type Envelope struct {
	Attributes
	Headers map[string]string
	// Data is the body: JSON, unless Binary is set. Nil means none, or in a blob.
	Data   []byte
	Binary bool

	Progress Progress
	Failure  *Failure
	// Part is nil unless a join waits for the message.
	Part *Part

	// original is the envelope as it was read. Attributes that this build does not know
	// are copied from it when the envelope is written again.
	original []byte
	// sealed is the body and the error texts, until they are opened with openedWith.
	sealed     []byte
	openedWith *seal.Ring
}

// Identity is the same for every copy of a message, and safe in a row key.
func (e *Envelope) Identity() string {
	return Derive(e.Source, e.ID, strconv.Itoa(e.Deferrals))
}

// InBlob reports whether the body must be fetched.
func (e *Envelope) InBlob() bool { return e.DataRef != "" && e.Data == nil }

// Derive returns a UUID that depends on nothing but its parts.
func Derive(parts ...string) string {
	framed := make([]byte, 0, 256)
	for _, part := range parts {
		framed = append(binary.AppendUvarint(framed, uint64(len(part))), part...)
	}
	sum := sha256.Sum256(framed)
	id := uuid.UUID(sum[:16])
	id[6] = id[6]&0x0f | 0x80 // version 8: custom
	id[8] = id[8]&0x3f | 0x80
	return id.String()
}

// Address names one run of a saga instance. Its parts hold no slash.
type Address struct{ Saga, Instance, Run string }

// MarshalText writes the parts with slashes between.
func (a Address) MarshalText() ([]byte, error) {
	return []byte(a.Saga + "/" + a.Instance + "/" + a.Run), nil
}

// UnmarshalText refuses what could not be part of a row key.
func (a *Address) UnmarshalText(text []byte) error {
	parts := strings.Split(string(text), "/")
	if len(parts) != 3 || len(text) > 300 || strings.ContainsFunc(string(text), notInAddress) {
		return errors.New("a saga address is malformed")
	}
	*a = Address{Saga: parts[0], Instance: parts[1], Run: parts[2]}
	return nil
}

func notInAddress(r rune) bool {
	return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && !strings.ContainsRune("/-_.~", r)
}

// Receipt is the body of a TypeReceipt message.
type Receipt struct {
	// Error is empty if the message was handled.
	Error   string `json:"error,omitempty"`
	Service string `json:"service"`
}

// SetBody puts a body into the envelope itself, in place of any blob.
func (e *Envelope) SetBody(body []byte) {
	e.Data, e.Binary = body, !codec.IsJSON(body)
	e.DataRef, e.DataSize, e.Encoding, e.sealed = "", 0, "", nil
}

// IsOwn reports whether a message has one of the bus's own types. Those include the types
// that wrap a user's plain or unreadable message.
func (e *Envelope) IsOwn() bool { return strings.HasPrefix(e.Type, "sagabus.") }

// IsNotice reports a message that only wakes those that wait in the store. It holds no more
// than a session's key or ids, and is never sealed, so that every build can read it.
func (e *Envelope) IsNotice() bool { return e.Type == TypeSessionTurn || e.Type == TypeLimitTurn }
