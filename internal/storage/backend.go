// Package storage is the inside of backend.Backend: the three drivers, and the
// settings that everything above them shares.
package storage

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/collect"
	"github.com/sagabus/sagabus/internal/lineup"
	"github.com/sagabus/sagabus/internal/names"
	"github.com/sagabus/sagabus/internal/settings"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// home names our table and our blob container.
const home = "sagabus"

// Backend is a transport, a store and a blob store with their settings.
type Backend struct {
	Transport transport.Transport
	Store     persistence.Store
	Blobs     claimcheck.Store

	Prefix              string
	MaxBody, MaxHeaders int
	Retention           time.Duration
	// TemporaryIdle is how long a temporary queue outlives its owner.
	TemporaryIdle time.Duration
	Logger        *slog.Logger
	// Err is a mistake in the settings, reported by whoever uses the back end.
	Err error

	// A simulation replaces these three to make its runs repeatable.
	NewID  func() string
	Random func() float64
	// Suspects is shared by all that would die with this process.
	Suspects *lineup.Line

	patient bool
}

var suspects lineup.Line

// New returns a back end with default settings and no drivers.
func New() *Backend {
	return &Backend{
		Store: NoStore{ErrNoStore}, Blobs: NoBlobs{ErrNoBlobs},
		MaxBody: 100 << 20, MaxHeaders: 32 << 10,
		Retention: 7 * 24 * time.Hour, TemporaryIdle: 5 * time.Minute,
		Logger: slog.Default(),
		NewID:  func() string { return uuid.Must(uuid.NewV7()).String() },
		Random: rand.Float64, Suspects: &suspects,
	}
}

// HasStore reports whether a store is configured.
func (b *Backend) HasStore() bool {
	_, isMissing := b.Store.(NoStore)
	return !isMissing
}

// NeedStore returns an error with the cure if no store is configured.
func (b *Backend) NeedStore() error {
	missing, _ := b.Store.(NoStore)
	return missing.Err
}

// HasBlobs reports whether a blob store is configured.
func (b *Backend) HasBlobs() bool {
	_, isMissing := b.Blobs.(NoBlobs)
	return !isMissing
}

// Queue returns the transport's name for a queue.
func (b *Backend) Queue(name string) string { return names.Queue(b.Prefix, name) }

// Partition returns a partition of our table.
func (b *Backend) Partition(name string) persistence.Partition {
	return persistence.Partition{Table: b.Prefix + home, Name: name}
}

// Blob returns the key of a blob in our container.
func (b *Backend) Blob(name string) claimcheck.Key {
	return claimcheck.Key{Container: names.Queue(b.Prefix, home), Name: name}
}

// Sender returns the settings for sends from a source.
func (b *Backend) Sender(source string) *collect.Sender {
	return &collect.Sender{
		Source: source, Prefix: b.Prefix, MaxBody: b.MaxBody, MaxHeaders: b.MaxHeaders,
		NewID: b.NewID, Logger: b.Logger, Expand: settings.Expander(nil),
	}
}

// Jitter returns d, give or take a fifth, so that waiters spread out.
func (b *Backend) Jitter(d time.Duration) time.Duration {
	return time.Duration(float64(d) * (0.8 + 0.4*b.Random()))
}

// Hop returns the part of a delay that the transport can make in one go.
func (b *Backend) Hop(delay time.Duration) time.Duration {
	if longest := b.Transport.Limits().MaxDelay; longest > 0 {
		delay = min(delay, longest)
	}
	return max(delay, 0)
}

// Close closes the drivers.
func (b *Backend) Close() error {
	var errs []error
	for _, driver := range []io.Closer{b.Transport, b.Store, b.Blobs} {
		if driver != nil {
			errs = append(errs, driver.Close())
		}
	}
	return errors.Join(errs...)
}

// Sleep waits for d, and reports false if the context ended first.
func Sleep(ctx context.Context, d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-ctx.Done():
		return false
	}
}

// Grace returns a short-lived context for tidying up after ctx has ended.
func Grace(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}
