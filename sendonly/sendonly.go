// Package sendonly sends messages from outside a handler: a web request, a
// command-line tool, a test.
//
// A send that returns nil is durable. After an error it may or may not have
// happened; give it [bus.WithID] and a saga will drop the copy that a repeat makes.
package sendonly

import (
	"context"
	"errors"
	"sync"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

var (
	// ErrTooLate is returned by Cancel once the message has reached its service.
	ErrTooLate = dispatch.ErrTooLate
	// ErrUnknownToken is returned by Resume for a token with no deferred message.
	ErrUnknownToken = dispatch.ErrUnknownToken
)

const defaultTimeLimit = 2 * time.Minute

// Send sends a message to a service, which need not have run yet. The first call
// opens the back end with [backend.FromEnv] and keeps it for the life of the
// process. It gives up after two minutes.
func Send(msg any, service string, opts ...bus.Option) error {
	return withDefaultClient(func(ctx context.Context, c *Client) error { return c.Send(ctx, msg, service, opts...) })
}

// Publish publishes an event to a topic, on the back end that [Send] uses.
func Publish(msg any, topic string, opts ...bus.Option) error {
	return withDefaultClient(func(ctx context.Context, c *Client) error { return c.Publish(ctx, msg, topic, opts...) })
}

var fromEnv struct {
	sync.Mutex
	client *Client
}

func withDefaultClient(use func(context.Context, *Client) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), defaultTimeLimit)
	defer cancel()
	c, err := defaultClient(ctx)
	if err != nil {
		return err
	}
	return use(ctx, c)
}

// defaultClient keeps no error, so that a later call tries again.
func defaultClient(ctx context.Context) (*Client, error) {
	fromEnv.Lock()
	defer fromEnv.Unlock()
	if fromEnv.client == nil {
		b, err := backend.FromEnv(ctx)
		if err != nil {
			return nil, err
		}
		fromEnv.client = New(b)
	}
	return fromEnv.client, nil
}

// Client sends on one back end. It is safe for concurrent use.
type Client struct {
	backend  *storage.Backend
	sender   *collect.Sender
	err      error
	replies  replies
	counters counters
}

// Option configures a client. A bad value is reported by each send.
type Option func(*config)

type config struct {
	*collect.Sender
	afbus   []string
	metrics metric.MeterProvider
}

// WithSource names the sender. A message's identity is its source and its id.
// The default is "sendonly" in every process, so [bus.WithID] works across them.
func WithSource(name string) Option { return func(c *config) { c.Source = name } }

// WithOutgoingHook shows each message to the hook before it is sent. The hook
// may change the headers, and its error is returned by the send.
func WithOutgoingHook(hook func(ctx context.Context, m *bus.Outgoing) error) Option {
	return func(c *config) {
		c.Hooks = append(c.Hooks, func(ctx context.Context, m *collect.Outgoing) error { return hook(ctx, (*bus.Outgoing)(m)) })
	}
}

// New returns a client. Close it if it has made a [Request] or a [Gather].
func New(b *backend.Backend, opts ...Option) *Client {
	c := &Client{backend: seam.Open(b)}
	c.sender = c.backend.Sender("sendonly")
	chosen := config{Sender: c.sender}
	for _, opt := range opts {
		opt(&chosen)
	}
	c.err = errors.Join(c.backend.Err, names.Text("the source", c.sender.Source), c.sender.DeclareAFBus(chosen.afbus), c.counters.reportTo(chosen.metrics))
	c.replies.backend = c.backend.Patient()
	return c
}

// Send sends a message to a service, which need not have run yet. It fails as
// [bus.Bus.Send] does, and when the back end does.
func (c *Client) Send(ctx context.Context, msg any, service string, opts ...bus.Option) error {
	return c.do(ctx, func(b *bus.Bus) error { return b.Send(msg, service, opts...) })
}

// Publish sends a copy of an event to every service that subscribes to the
// topic. After an error, some of them may have theirs.
func (c *Client) Publish(ctx context.Context, msg any, topic string, opts ...bus.Option) error {
	return c.do(ctx, func(b *bus.Bus) error { return b.Publish(msg, topic, opts...) })
}

// Schedule sends a message for a later time, and returns a token that cancels
// it, as [bus.Bus.Schedule] does. It needs a store.
func (c *Client) Schedule(ctx context.Context, msg any, service string, at time.Time, opts ...bus.Option) (token bus.Token, err error) {
	s, err := c.build(ctx, func(b *bus.Bus) (err error) {
		token, err = b.Schedule(msg, service, at, opts...)
		return err
	})
	if err != nil {
		return "", err
	}
	if s.Envelope.Schedule != "" {
		numbered, err := dispatch.NumberSchedule(ctx, c.backend, s)
		if err != nil {
			return "", err
		}
		token = bus.Token(numbered.String())
	}
	return token, c.dispatch(ctx, s)[0]
}

// Cancel withdraws a scheduled message. After nil it is never handled; otherwise
// the error may be [ErrTooLate]. Cancelling twice is no error.
func (c *Client) Cancel(ctx context.Context, t bus.Token) error {
	return c.do(ctx, func(b *bus.Bus) error { return b.Cancel(t) })
}

// Resume returns a deferred message to its queue, or fails with
// [ErrUnknownToken]. Resuming twice is no error.
func (c *Client) Resume(ctx context.Context, t bus.Token) error {
	return c.do(ctx, func(b *bus.Bus) error { return b.Resume(t) })
}

// Message is one entry of a batch. Set either Service or Topic.
type Message struct {
	Body           any
	Service, Topic string
	Options        []bus.Option
}

// BatchError holds the outcome of each message of a batch, in order. Nil marks
// one that was sent.
type BatchError = transport.BatchError

// SendBatch sends many messages in as few requests as the transport allows. It
// is not atomic: if any fails, the error is a [BatchError].
func (c *Client) SendBatch(ctx context.Context, batch []Message) error {
	outcomes := make(BatchError, len(batch))
	var sends []collect.Send
	var positions []int
	for i, m := range batch {
		var s collect.Send
		if s, outcomes[i] = c.build(ctx, m.addTo); outcomes[i] == nil {
			sends, positions = append(sends, s), append(positions, i)
		}
	}
	for i, err := range c.dispatch(ctx, sends...) {
		outcomes[positions[i]] = err
	}
	return outcomes.OrNil()
}

func (m Message) addTo(b *bus.Bus) error {
	switch {
	case (m.Service == "") == (m.Topic == ""):
		return errors.New("a message of a batch needs either a Service or a Topic")
	case m.Topic != "":
		return b.Publish(m.Body, m.Topic, m.Options...)
	}
	return b.Send(m.Body, m.Service, m.Options...)
}

// build lets a Bus check and encode one send, as it would for a handler.
func (c *Client) build(ctx context.Context, add func(*bus.Bus) error) (collect.Send, error) {
	if c.err != nil {
		return collect.Send{}, c.err
	}
	collector := &collect.Collector{Sender: c.sender}
	collector.SetContext(ctx)
	if err := add(seam.Wrap[bus.Bus](collector)); err != nil {
		return collect.Send{}, err
	}
	return collector.Finish()[0], nil
}

func (c *Client) do(ctx context.Context, add func(*bus.Bus) error) error {
	s, err := c.build(ctx, add)
	if err != nil {
		return err
	}
	return c.dispatch(ctx, s)[0]
}
