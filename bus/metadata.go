package bus

import (
	"maps"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seam"
)

// Metadata describes the message being handled. It may gain fields.
type Metadata struct {
	// ID and Source together are the message's identity. CorrelationID is the
	// id of the message that began the conversation, and CausationID the id of
	// the one whose handler sent this.
	ID, Type, Source, ReplyTo, CorrelationID, CausationID string
	// Attempt is 1, plus this handler's earlier failures with this message.
	Attempt int
	// ExpiresAt is zero for a message that never expires.
	SentAt, ExpiresAt time.Time
	// Headers is the caller's own copy.
	Headers map[string]string

	// Handler is the name of the running handler, "saga:NAME" for a saga.
	Handler string
	// Topic is set for a published event, and Session by [InSession]. Subject
	// is the CloudEvents attribute of an event from another program.
	Topic, Session, Subject string
	// ContentType is the "datacontenttype" of an event from another program, and
	// Extensions are its attributes that Sagabus does not know, as text.
	ContentType string
	Extensions  map[string]string
	// Resumed is true for a message that is back from [Bus.Defer].
	Resumed bool
	// DequeueCount is how often the queue has delivered the message, for any
	// reason. InsertedAt is when it entered the queue, and NextVisibleAt when
	// the lease of this delivery was first due to end. Each is zero if unknown.
	DequeueCount              int
	InsertedAt, NextVisibleAt time.Time
	// Failure is set only in a container that reads a poison queue, and only if
	// Sagabus put the message there.
	Failure *Failure
}

// Failure says why a message went to a poison queue.
type Failure struct {
	// Error holds up to 2 KiB of the last error's text.
	Error string
	// Handler is empty if the message reached none.
	Service, Handler string
	Attempts         int
	Time             time.Time
}

// Message describes the message being handled.
func (b *Bus) Message() Metadata {
	c := seam.Open(b)
	e := c.In.Envelope
	m := Metadata{
		ID: e.ID, Type: e.Type, Source: e.Source, ReplyTo: e.ReplyTo,
		CorrelationID: collect.Correlation(e), CausationID: e.CausationID,
		Attempt: c.In.Attempt, SentAt: e.Time, ExpiresAt: e.ExpiresAt, Headers: maps.Clone(e.Headers),
		Handler: c.Handler, Topic: e.Topic, Session: e.Session, Subject: e.Subject, Resumed: e.Deferrals > 0,
		ContentType: e.ContentType, Extensions: e.Extensions(),
		DequeueCount: c.In.Deliveries, InsertedAt: c.In.EnqueuedAt, NextVisibleAt: c.In.LeasedUntil,
	}
	if m.ExpiresAt.IsZero() {
		m.ExpiresAt = c.In.DroppedAt
	}
	if f := e.Failure; f != nil {
		m.Failure = &Failure{Error: f.Error, Service: f.Service, Handler: f.Handler, Attempts: f.Attempts, Time: f.Time}
	}
	return m
}

// Outgoing is what an outgoing hook sees of a message. It may gain fields.
type Outgoing struct {
	ID, Type string
	// One of Service and Topic is set.
	Service, Topic string
	// Message is the value that was sent. It is already encoded, so changing it
	// changes nothing.
	Message any
	// Headers is never nil, and is the one field that a hook may change.
	Headers map[string]string
}
