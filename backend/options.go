package backend

import (
	"crypto/tls"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Option configures a back end. A bad value makes Open and FromEnv fail.
type Option func(*config)

type config struct {
	*storage.Backend
	driver            drivers.Settings
	storeURL, blobURL string
	advised           map[string]bool
	// readKeys is that of the last option that gave keys, which keysFrom names.
	readKeys func() (*seal.Ring, error)
	keysFrom string
}

func configure(opts []Option) *config {
	c := &config{Backend: storage.New(), advised: map[string]bool{}}
	sealingFromSettings(c)
	for _, opt := range opts {
		opt(c)
	}
	c.driver.Logger = c.Logger
	var err error
	c.Prefix, err = names.Prefix(c.Prefix)
	c.fail(err, c.loadKeys(),
		positive("WithMaxBodySize", c.MaxBody), positive("WithMaxHeaderSize", c.MaxHeaders),
		positive("WithRetention", c.Retention), positive("WithTemporaryQueueIdle", c.TemporaryIdle))
	return c
}

func (c *config) fail(errs ...error) { c.Err = errors.Join(append(errs, c.Err)...) }

func positive[T int | time.Duration](option string, value T) error {
	if value <= 0 {
		return fmt.Errorf("backend.%s got %v: pass a positive value", option, value)
	}
	return nil
}

// WithStore keeps sagas, subscriptions and sessions at another URL than the
// queues. RabbitMQ and Service Bus have no store of their own.
func WithStore(url string) Option { return func(c *config) { c.storeURL = url } }

// WithBlobs keeps large bodies at another URL than the store's.
func WithBlobs(url string) Option { return func(c *config) { c.blobURL = url } }

// WithPrefix keeps environments apart in one account by putting up to 16
// letters and digits before the name of every queue, table and container.
// Services still call each other by their plain names. The default is none.
func WithPrefix(prefix string) Option { return func(c *config) { c.Prefix = prefix } }

// WithoutCreate stops queues, tables and containers from being created on first
// use, for accounts that may not. Using a missing one is then an error.
func WithoutCreate() Option { return func(c *config) { c.driver.NoCreate = true } }

// WithTLS configures TLS connections, for a private authority or a client
// certificate. The default trusts the system's roots.
func WithTLS(tlsConfig *tls.Config) Option { return func(c *config) { c.driver.TLS = tlsConfig } }

// WithLogger takes the back end's log lines, and those of containers that have
// no logger of their own. The default, also for nil, is slog.Default.
func WithLogger(l *slog.Logger) Option {
	return func(c *config) {
		if l != nil {
			c.Logger = l
		}
	}
}

// WithMaxBodySize limits a message's body and a saga's data, in bytes of JSON.
// The default is 100 MiB.
func WithMaxBodySize(bytes int) Option { return func(c *config) { c.MaxBody = bytes } }

// WithMaxHeaderSize limits the names and values of a message's headers
// together, in bytes. The default is 32 KiB.
func WithMaxHeaderSize(bytes int) Option { return func(c *config) { c.MaxHeaders = bytes } }

// WithRetention sets how long finished sagas and the records of handled
// messages are kept, and so how late a duplicate is still recognised. A change
// applies to what is written from then on. The default is 7 days.
func WithRetention(d time.Duration) Option { return func(c *config) { c.Retention = d } }

// WithTemporaryQueueIdle sets how long a reply queue, or the queue of a service
// whose name starts with "temporary-", outlives its use. The default is 5
// minutes.
func WithTemporaryQueueIdle(d time.Duration) Option {
	return func(c *config) { c.TemporaryIdle = d }
}
