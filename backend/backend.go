// Package backend turns a URL or the environment into a transport, a store and
// a blob store. Azure Storage and the embedded SQLite file are built in; every
// other driver comes with a blank import of its package. The build tags
// sagabus_noazure and sagabus_nosqlite leave the built-in drivers out.
package backend

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

var (
	// ErrNoStore is returned by whatever needs a store, on a back end with none.
	ErrNoStore = storage.ErrNoStore
	// ErrNoBlobs is returned for a large body on a back end with no blob store.
	ErrNoBlobs = storage.ErrNoBlobs
)

// Backend is where messages, saga data and large bodies are kept. It is safe
// for concurrent use, and any number of containers and clients may share one.
type Backend seam.Box[*storage.Backend]

// New makes a back end of drivers that you opened; Close closes them. The store
// and the blob store may be nil, and then whatever needs one fails. A bad
// option is reported by the first Start or send.
func New(t transport.Transport, s persistence.Store, b claimcheck.Store, opts ...Option) *Backend {
	c := configure(opts)
	if c.Transport = t; t == nil {
		c.fail(errors.New("backend.New got a nil transport: pass one"))
	}
	if c.storeURL != "" || c.blobURL != "" {
		c.fail(errors.New("backend.New takes drivers, not WithStore or WithBlobs: use backend.Open for URLs"))
	}
	if s != nil {
		c.Store = s
	}
	if b != nil {
		c.Blobs = b
	}
	return seam.Wrap[Backend](c.Backend)
}

// Open opens the back end at a URL or a connection string:
//
//	sqlite:PATH
//	postgres://HOST/DATABASE
//	a storage connection string, UseDevelopmentStorage=true, or azure://ACCOUNT
//	redis://HOST or rediss://HOST
//	amqp://HOST or amqps://HOST
//	Endpoint=sb://… or sb://NAMESPACE
//
// The store defaults to the same URL and the blob store to the store's, where
// the driver has those roles. An error never holds a secret from the URL.
func Open(ctx context.Context, url string, opts ...Option) (*Backend, error) {
	c := configure(opts)
	if err := c.open(ctx, url); err != nil {
		return nil, err
	}
	return seam.Wrap[Backend](c.Backend), nil
}

// Close closes the drivers. Stop the containers and clients that use them first.
func (b *Backend) Close() error { return seam.Open(b).Close() }

func (c *config) open(ctx context.Context, url string) (err error) {
	if c.Err != nil {
		return c.Err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, c.Close())
		}
	}()
	storeURL := cmp.Or(c.storeURL, url)
	queues, _, err := openRole[transport.Transport](ctx, c, "transport", url, true)
	if err != nil {
		return err
	}
	c.Transport, c.Address = queues, addressOf(url)
	store, hint, err := openRole[persistence.Store](ctx, c, "persistence", storeURL, c.storeURL != "")
	if err != nil {
		return err
	}
	if c.Store = store; store == nil {
		c.Store = storage.NoStore{Err: fmt.Errorf("%w%s", storage.ErrNoStore, hint)}
	}
	blobs, hint, err := openRole[claimcheck.Store](ctx, c, "claimcheck", cmp.Or(c.blobURL, storeURL), c.blobURL != "")
	if err != nil {
		return err
	}
	if c.Blobs = blobs; blobs == nil {
		c.Blobs = storage.NoBlobs{Err: fmt.Errorf("%w%s", storage.ErrNoBlobs, hint)}
	}
	return nil
}

// openRole returns a zero driver, and perhaps a hint at an import, if the role
// is optional and the URL's scheme does not fill it.
func openRole[T any](ctx context.Context, c *config, role, rawURL string, isRequired bool) (driver T, hint string, err error) {
	at, err := parse(rawURL)
	if err != nil {
		return driver, "", err
	}
	open := drivers.Find[T](at.scheme)
	switch path := at.importPath(role); {
	case open == nil && isRequired:
		return driver, "", at.missingDriver(role)
	case open == nil && path != "":
		return driver, fmt.Sprintf("; or, to use %s for it, add: import _ %q", at.scheme, path), nil
	case open == nil:
		return driver, "", nil
	}
	if driver, err = open(ctx, at.url, c.driver); err != nil {
		return driver, "", fmt.Errorf("opening %s: %w", at, err)
	}
	if adviser, advises := any(driver).(drivers.Adviser); advises && !c.advised[at.url] {
		c.advised[at.url] = true
		warnings, _ := adviser.Warnings(ctx) // a server that is down shows itself on first use
		for _, warning := range warnings {
			c.Logger.Warn(warning, "backend", at.String())
		}
	}
	return driver, "", nil
}
