// Package admin is what the sagabus command and the dashboard do, for programs. It
// needs none of the services' Go types, and they need not be running. Unlike the
// command, it never asks before it acts.
package admin

import (
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/control"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/store/storage"
)

var (
	// ErrNotFound marks the error for a service, saga or message that is not there.
	ErrNotFound = inspect.ErrNotFound
	// ErrInvalid marks the error for a request that cannot be carried out as it stands,
	// such as a malformed name, or the abort of a saga that has completed.
	ErrInvalid = inspect.ErrInvalid
)

// Client acts on the services of one back end. It is safe for concurrent use.
type Client struct {
	backend    *storage.Backend
	inspector  *inspect.Inspector
	controller *control.Controller
}

// Option configures a [Client].
type Option func(*config)

type config struct{ services []string }

// WithServices names services beside those that are found, each as NAME or as
// NAME=POISON-QUEUE. Only a back end without a store needs it, and only if it cannot
// list its queues or a poison queue has a name of its own.
func WithServices(names ...string) Option {
	return func(c *config) { c.services = append(c.services, names...) }
}

// New returns a client. It makes no request and needs no closing.
func New(b *backend.Backend, opts ...Option) *Client {
	var c config
	for _, opt := range opts {
		opt(&c)
	}
	inner := seam.Open(b)
	inspector := inspect.New(inner, c.services...)
	return &Client{backend: inner, inspector: inspector, controller: control.New(inner, inspector)}
}
