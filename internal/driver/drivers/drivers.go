// Package drivers holds what the three contracts share: the settings a driver
// is opened with, and the registry that finds a driver by its URL scheme.
package drivers

import (
	"context"
	"crypto/tls"
	"log/slog"
	"sync"
)

// Settings is what a driver needs beside its URL. The zero value is valid.
type Settings struct {
	// NoCreate forbids creating queues, tables and containers.
	NoCreate bool
	// Credential signs in to Azure where the URL holds no secret. Nil means
	// Azure's default credential chain.
	Credential Credential
	// TLS replaces the default client configuration of TLS connections.
	TLS *tls.Config
	// Logger takes the driver's own notices. Nil means slog.Default.
	Logger *slog.Logger
}

// Adviser is implemented by drivers that can tell when their server is set up
// in a way that loses data.
type Adviser interface {
	// Warnings returns one sentence per risky setting, with its cure.
	Warnings(ctx context.Context) ([]string, error)
}

// QueueAdviser is implemented by transports that can tell when one queue is set up
// in a way that loses messages.
type QueueAdviser interface {
	// QueueWarnings is like [Adviser].Warnings. A missing queue has none.
	QueueWarnings(ctx context.Context, queue string) ([]string, error)
}

// Opener opens a driver. Its errors never hold a secret from the URL.
type Opener[T any] func(ctx context.Context, url string, s Settings) (T, error)

// openers maps a key to its Opener.
var openers sync.Map

// key is a URL scheme of the contract T. Keys of different contracts are never equal.
type key[T any] string

// Register adds an opener, and panics if the scheme is taken.
func Register[T any](scheme string, open Opener[T]) {
	if _, taken := openers.LoadOrStore(key[T](scheme), open); taken {
		panic("sagabus: two drivers are registered for the scheme " + scheme)
	}
}

// Find returns the opener of a scheme, or nil.
func Find[T any](scheme string) Opener[T] {
	found, _ := openers.Load(key[T](scheme))
	open, _ := found.(Opener[T])
	return open
}
