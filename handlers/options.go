package handlers

import (
	"context"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/ops/monitor"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Option configures a container. Start reports a bad value.
type Option func(*options)

type options struct {
	service.Config
	monitor.Options
}

// WithBackend sets the back end, which the caller closes. By default the
// container opens and closes its own with [backend.FromEnv].
func WithBackend(b *backend.Backend) Option { return func(c *options) { c.Backend = b } }

// WithConcurrency sets how many messages are handled at once. Those whose
// handlers have returned do not count while their state is stored and their
// sends leave. The default is 32, and 1 means one at a time, those included.
func WithConcurrency(n int) Option { return func(c *options) { c.Concurrency = n } }

// WithMaxAttempts sets how often a handler may fail with a message before that
// goes to the poison queue. The default is 20, which with the default backoff
// outlasts an outage of about an hour.
func WithMaxAttempts(n int) Option { return func(c *options) { c.MaxAttempts = n } }

// WithBackoff sets the delay after each failed attempt, counted from 1. The
// default doubles from a second up to five minutes, give or take a fifth.
func WithBackoff(f func(attempt int) time.Duration) Option {
	return func(c *options) { c.Backoff = f }
}

// WithTimeLimit ends a handler's context after d. The error that the handler
// then returns spends an attempt, and so does not returning within a lease. By
// default there is no limit, and a handler is logged after five minutes.
func WithTimeLimit(d time.Duration) Option { return func(c *options) { c.TimeLimit = d } }

// WithLease sets how long the messages and saga locks of a process that has died
// stay out of reach. Both are renewed while held. The default is 30 seconds.
func WithLease(d time.Duration) Option { return func(c *options) { c.LeaseTime = d } }

// WithMaxPollInterval sets the longest pause between two looks at an empty
// queue. The default is 3 seconds.
func WithMaxPollInterval(d time.Duration) Option { return func(c *options) { c.MaxPoll = d } }

// WithLogger sets the logger. The default is the back end's.
func WithLogger(l *slog.Logger) Option { return func(c *options) { c.Logger = l } }

// WithUnknownTypeWait sets how long a message that no running process of the
// service has a handler for waits for a newer build before it goes to the poison
// queue. The default is 5 minutes.
func WithUnknownTypeWait(d time.Duration) Option {
	return func(c *options) { c.UnknownTypeWait = d }
}

// WithPoisonQueue names the poison queue, by the transport's own rules. The
// default is "<service>-poison". Pass the same option to the container of that
// default name, and it reads the named queue.
func WithPoisonQueue(name string) Option { return func(c *options) { c.PoisonQueue = name } }

// WithMemoryBudget bounds what the large messages being handled add to the heap. A
// body counts three times: its download, its bytes and the decoded message. One that
// does not fit runs by itself. The default is 256 MiB.
func WithMemoryBudget(bytes int64) Option { return func(c *options) { c.BodyBudget = bytes } }

// WithDefaultTTL expires messages without a [bus.WithTTL] that are not handled
// within d of being due. It spares sagas' replies, timeouts and undo messages,
// resumed messages and retried poison messages. By default nothing expires.
func WithDefaultTTL(d time.Duration) Option { return func(c *options) { c.DefaultTTL = d } }

// WithPoisonOnExpiry sends expired messages to the poison queue. By default they
// are logged and dropped.
func WithPoisonOnExpiry() Option { return func(c *options) { c.PoisonExpired = true } }

// WithDuplicateDetection makes plain handlers skip a message whose source and id
// they have handled within the window. It needs a store and costs three requests
// a run. A crash between a handler's return and the note of it still repeats the
// handler. Sagas always detect duplicates; for plain handlers it is off by default.
func WithDuplicateDetection(window time.Duration) Option {
	return func(c *options) { c.DuplicateWindow = window }
}

// WithForwardTo forwards the whole queue to another service, as [bus.Bus.Forward]
// does one message. The container may subscribe to topics, and has no handlers.
func WithForwardTo(name string) Option { return func(c *options) { c.ForwardTo = name } }

// WithPropagatedHeaders copies the named headers, in any letter case, from each
// incoming message to its handlers' sends, replies and timeouts. Set it in every
// service that the conversation passes. By default no header is copied.
func WithPropagatedHeaders(names ...string) Option {
	return func(c *options) { c.Propagate = append(c.Propagate, names...) }
}

// WithOutgoingHook shows each message to the hook as a handler sends it, with
// the handler's context. The hook may change the headers, and its error is
// returned by the send. The message leaves only if the handler then succeeds.
func WithOutgoingHook(hook func(ctx context.Context, m *bus.Outgoing) error) Option {
	return func(c *options) {
		c.Hooks = append(c.Hooks, func(ctx context.Context, m *collect.Outgoing) error { return hook(ctx, (*bus.Outgoing)(m)) })
	}
}

// Middleware wraps each run of a handler or a saga step, which next runs with
// the context it is given. The error that the middleware returns is the run's.
// If it returns nil although next failed or was never called, the message counts
// as handled, and nothing that the handler sent or changed takes effect. A saga's
// write comes after the middleware has returned.
type Middleware func(ctx context.Context, b *bus.Bus, msg any, next func(context.Context) error) error

// WithMiddleware adds middleware. The first is the outermost.
func WithMiddleware(middleware ...Middleware) Option {
	return func(c *options) {
		for _, m := range middleware {
			c.Middleware = append(c.Middleware, worker.Middleware(m))
		}
	}
}
