// Package collect gathers what a handler wants sent, without any I/O. It is
// the inside of bus.Bus.
package collect

import (
	"context"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
)

// Kind says what dispatching a [Send] does. The values are stored.
type Kind string

// The kinds of send.
const (
	ToService Kind = "send"
	ToTopic   Kind = "publish"
	// Cancel withdraws the scheduled message that Token names.
	Cancel Kind = "cancel"
	// Defer stores the envelope under Token, and Resume sends it from there.
	Defer  Kind = "defer"
	Resume Kind = "resume"
)

// Send is one outgoing effect, in the form in which sagas store it.
type Send struct {
	Kind     Kind               `json:"kind"`
	To       string             `json:"to,omitempty"`
	Envelope *envelope.Envelope `json:"envelope,omitempty"`
	Token    Token              `json:"token,omitzero"`
	// Foreign is nil for a message that travels in our envelope.
	Foreign *Foreign `json:"foreign,omitempty"`
	// Join names the join of a fork, until the saga has given its envelope a part.
	Join string `json:"-"`
}

// Options are the settings of one send.
type Options struct {
	After   time.Duration
	At      time.Time
	TTL     *time.Duration
	ID      *string
	ReplyTo *string
	Session *string
	Headers map[string]string
	Format  Format

	NewConversation bool
}

// Raw is a message that is already encoded. Users know it as bus.Raw.
type Raw struct {
	Type string
	Body []byte
}

// Outgoing is what a hook sees of a message. It mirrors bus.Outgoing.
type Outgoing struct {
	ID, Type       string
	Service, Topic string
	Message        any
	Headers        map[string]string
}

// Sender is what all sends of one service or client have in common.
type Sender struct {
	// Source names the sender, and ReplyTo its queue, if it has one.
	Source, ReplyTo     string
	Prefix              string
	MaxBody, MaxHeaders int
	NewID               func() string
	// Propagate names the headers that follow a conversation.
	Propagate []string
	Hooks     []func(context.Context, *Outgoing) error
	Logger    *slog.Logger
	// Expand fills in each %name%, and AFBus names the services that are AFBus's.
	Expand func(string) (string, error)
	AFBus  []string
	// With keys, a message in a foreign format may go only to these queues.
	Keys        *seal.Ring
	Unencrypted seal.Exemptions
}

// Apply turns a list of public options into their values.
func Apply[O ~func(*Options)](opts []O) Options {
	if len(opts) == 0 {
		return Options{}
	}
	var o Options
	for _, opt := range opts {
		opt(&o)
	}
	return o
}
