// Package bus is what a handler sees: the message's metadata, and a [Bus] that
// collects what the handler wants sent. It does no I/O.
//
// A message is any JSON-encodable named type, sent as a value or a pointer.
// Its wire name is "package.Type", or what its MessageName() string method
// returns. A generic type must have that method.
//
// A message arrives as it was sent, or its send fails with a permanent error that
// names the field: one that is set but unexported, a set interface such as an error,
// or a string that is not UTF-8. Tag a field `json:"-"` if it may be lost.
package bus

import (
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seam"
)

// Bus collects a handler's sends. They leave after the handler has returned
// nil, and never if it fails. A Bus is safe for concurrent use until then, and
// returns [ErrFinished] afterwards. Package bustest makes one for unit tests.
type Bus seam.Box[*collect.Collector]

// Raw is a message in its encoded form, with the fields Type string and Body []byte.
// Send one to choose the wire name and the bytes yourself; they arrive unchanged. A
// handler for Raw takes every message that no other handler or saga of its container
// has a type for.
type Raw = collect.Raw

// Token names a scheduled or a deferred message. It can be stored and sent.
type Token string

// Send sends a message to a service's queue. It fails for a bad name or
// option, a message that would not arrive as it is, and [ErrTooLarge].
func (b *Bus) Send(msg any, service string, opts ...Option) error {
	return seam.Open(b).Send(collect.ToService, service, msg, options(opts))
}

// Reply sends a message to whoever sent the current one. If that was a saga,
// the reply finds the instance that asked. It fails as Send does, and with
// [ErrNoReplyAddress].
func (b *Bus) Reply(msg any, opts ...Option) error {
	c := seam.Open(b)
	return c.Reply(collect.AskerOf(c.In.Envelope), msg, options(opts))
}

// Publish sends a copy of an event to every service that subscribes to the
// topic, which may be none. It fails as Send does.
func (b *Bus) Publish(msg any, topic string, opts ...Option) error {
	return seam.Open(b).Send(collect.ToTopic, topic, msg, options(opts))
}

// Schedule is Send with [At], and returns a token for [Bus.Cancel]. Cancelling
// holds for the message's id, so schedule its replacement with another [WithID].
func (b *Bus) Schedule(msg any, service string, at time.Time, opts ...Option) (Token, error) {
	return token(seam.Open(b).Schedule(service, msg, at, options(opts)))
}

// Cancel withdraws a scheduled message, unless its handling has begun. It
// fails for a token that is not from Schedule.
func (b *Bus) Cancel(t Token) error {
	return seam.Open(b).Redeem(collect.Cancel, string(t))
}

// Defer sets the current message aside, for any length of time. It comes back
// to this handler when someone resumes the token. Like a send, it takes effect
// only if the handler returns nil.
func (b *Bus) Defer() (Token, error) {
	return token(seam.Open(b).Defer())
}

// Resume returns a deferred message to its queue. A second Resume does
// nothing. It fails for a token that is not from Defer; one that names no
// deferred message sends the current message to the poison queue.
func (b *Bus) Resume(t Token) error {
	return seam.Open(b).Redeem(collect.Resume, string(t))
}

// Forward sends the current message on to another service, with its id,
// source, headers and reply address. It fails permanently if the message has
// been through that service, or through 16. In a poison container, forwarding
// to the service where the message failed retries it.
func (b *Bus) Forward(service string) error {
	return seam.Open(b).Forward(service)
}

// Logger returns the container's logger with the service, the handler, and the
// message's type, id and correlation id.
func (b *Bus) Logger() *slog.Logger { return seam.Open(b).Logger() }

func token(t collect.Token, err error) (Token, error) {
	if err != nil {
		return "", err
	}
	return Token(t.String()), nil
}
