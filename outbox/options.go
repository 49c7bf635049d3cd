package outbox

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"go.opentelemetry.io/otel/metric"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/send/relay"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Option configures an outbox. [Open] reports a bad value.
type Option func(*config)

type config struct {
	relay.Settings
	sender     *collect.Sender
	afbus      []string
	busName    string
	hasNoRelay bool
	isolation  sql.IsolationLevel
	metrics    metric.MeterProvider
	err        error
}

func configure(b *storage.Backend, opts []Option) (config, error) {
	c := config{Settings: relay.Settings{Poll: time.Second, Lease: 5 * time.Second, CloseWait: 30 * time.Second}, sender: b.Sender("outbox")}
	for _, opt := range opts {
		opt(&c)
	}
	return c, errors.Join(b.Err, c.err, names.Text("the source", c.sender.Source), c.sender.DeclareAFBus(c.afbus),
		service.AtLeast("outbox.WithPollInterval", c.Poll, time.Millisecond),
		service.AtLeast("outbox.WithLease", c.Lease, 100*time.Millisecond),
		service.AtLeast("outbox.WithCloseWait", c.CloseWait, time.Millisecond))
}

// WithSource names the sender. A message's identity is its source and its id. The
// default is "outbox" in every process, so [bus.WithID] works across them.
func WithSource(name string) Option { return func(c *config) { c.sender.Source = name } }

// WithOutgoingHook shows the hook each message of [Outbox.Send] and [Outbox.Publish]. The
// hook may change the headers, and its error is returned by the send.
func WithOutgoingHook(hook func(ctx context.Context, m *bus.Outgoing) error) Option {
	return func(c *config) {
		c.sender.Hooks = append(c.sender.Hooks, func(ctx context.Context, m *collect.Outgoing) error { return hook(ctx, (*bus.Outgoing)(m)) })
	}
}

// WithAFBus names services that run on AFBus, whose messages are written in its format.
func WithAFBus(services ...string) Option {
	return func(c *config) { c.afbus = append(c.afbus, services...) }
}

// WithPollInterval sets how often an idle relay looks for the rows of other processes.
// It finds those of its own sooner. The default is a second.
func WithPollInterval(d time.Duration) Option { return func(c *config) { c.Poll = d } }

// WithLease sets how long the other relays wait for one that has died while it was
// sending. The default is 5 seconds.
func WithLease(d time.Duration) Option { return func(c *config) { c.Lease = d } }

// WithCloseWait sets how long [Outbox.Close] keeps trying to send. The default is 30 seconds.
func WithCloseWait(d time.Duration) Option { return func(c *config) { c.CloseWait = d } }

// WithoutRelay leaves the sending to other processes, also in [Outbox.Close].
func WithoutRelay() Option { return func(c *config) { c.hasNoRelay = true } }

// WithIsolation sets the isolation level of handlers' transactions. The default is the database's.
func WithIsolation(level sql.IsolationLevel) Option {
	return func(c *config) {
		switch c.isolation = level; level {
		case sql.LevelDefault, sql.LevelReadCommitted, sql.LevelRepeatableRead, sql.LevelSerializable:
		default:
			c.err = errors.Join(c.err, fmt.Errorf("outbox.WithIsolation got %s: pass sql.LevelReadCommitted, sql.LevelRepeatableRead or sql.LevelSerializable", level))
		}
	}
}

// WithMeterProvider reports the number and age of unsent messages as OpenTelemetry
// gauges. Each collection reads the table. By default, and with nil, nothing is measured.
func WithMeterProvider(p metric.MeterProvider) Option { return func(c *config) { c.metrics = p } }

var busName = regexp.MustCompile(`^[a-z0-9._-]{1,64}$`)

// WithBusName says which rows and marks in the tables belong to this bus. By default
// the name comes from an id in the bus's store, which [Open] reads. Name the bus to open
// the outbox while the back end is down, or to keep the rows when you move to another back
// end. Every process of a bus must use the same name, and no other bus may.
//
// A bus with no store is known by its server's address and its prefix.
func WithBusName(name string) Option {
	return func(c *config) {
		if c.busName = strings.ToLower(strings.TrimSpace(name)); !busName.MatchString(c.busName) {
			c.err = errors.Join(c.err, fmt.Errorf("outbox.WithBusName got %.80q: use 1 to 64 letters, digits, dots, hyphens and underscores", name))
		}
	}
}
