package bus

import (
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
)

// Option changes one send. A bad value makes that send return an error.
type Option func(*collect.Options)

// After delays a message by any length of time. It arrives no earlier, and on
// an idle service up to one polling interval later.
func After(d time.Duration) Option {
	return func(o *collect.Options) { o.After, o.At = d, time.Time{} }
}

// At delays a message until t. A time in the past means now.
func At(t time.Time) Option {
	return func(o *collect.Options) { o.After, o.At = 0, t }
}

// WithID sets the message's id, up to 1,024 bytes of text. Sagas drop a second
// message with the same source and id, so it works as an idempotency key. By
// default a handler's sends get ids that a retry repeats, and others get new
// ones.
func WithID(id string) Option {
	return func(o *collect.Options) { o.ID = &id }
}

// WithHeader adds a header. Name and value may be any UTF-8 text. It replaces an
// earlier header whose name differs only in case.
func WithHeader(name, value string) Option {
	return func(o *collect.Options) { o.Headers = collect.WithHeader(o.Headers, name, value) }
}

// WithTTL makes the message expire if it is not handled within d of being due.
// By default nothing expires.
func WithTTL(d time.Duration) Option {
	return func(o *collect.Options) { o.TTL = &d }
}

// WithReplyTo sends replies to this service. By default they go to the service
// that sent the message.
func WithReplyTo(service string) Option {
	return func(o *collect.Options) { o.ReplyTo = &service }
}

// InSession has the receiving service handle the messages of one key one at a
// time, in the order they were sent. One that is being retried holds up the
// rest; one that goes to the poison queue lets them pass. It needs a store, and
// cannot be combined with a delay.
func InSession(key string) Option {
	return func(o *collect.Options) { o.Session = &key }
}

// NewConversation gives the message its own id as its correlation id, so that it and
// all that follows from it are traced apart from the sender's work. Its causation id
// still names the message being handled, and its trace links to the sender's.
func NewConversation() Option {
	return func(o *collect.Options) { o.NewConversation = true }
}

func options(opts []Option) collect.Options { return collect.Apply(opts) }
