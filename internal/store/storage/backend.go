// Package storage is the inside of backend.Backend: the three drivers, and the
// settings that everything above them shares.
package storage

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"math/rand/v2"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// home names our table and our blob container.
const home = "sagabus"

// DefaultRetention is that of a back end with no option for it.
const DefaultRetention = 7 * 24 * time.Hour

// Backend is a transport, a store and a blob store with their settings.
type Backend struct {
	Transport transport.Transport
	Store     persistence.Store
	Blobs     claimcheck.Store
	// Address tells the transport's server from others, and holds no secret. It may be empty.
	Address string

	Prefix              string
	MaxBody, MaxHeaders int
	Retention           time.Duration
	// TemporaryIdle is how long a temporary queue outlives its owner.
	TemporaryIdle time.Duration
	Logger        *slog.Logger
	Sealing
	// Err is a mistake in the settings, reported by whoever uses the back end.
	Err error

	// A simulation replaces these four to make its runs repeatable. Parallel is
	// how many calls one piece of work may make at once.
	Parallel int
	NewID    func() string
	Random   func() float64
	// Process is shared by all that would die together.
	Process *Process
	// Simulator is nil outside a simulation.
	Simulator Simulator

	// Warned is shared by all views.
	Warned *Once

	patient bool
	// localNotes holds the notes of uploads where there is no store.
	localNotes persistence.Store
}

// New returns a back end with default settings and no drivers.
func New() *Backend {
	return &Backend{
		Store: NoStore{ErrNoStore}, Blobs: NoBlobs{ErrNoBlobs},
		MaxBody: 100 << 20, MaxHeaders: 32 << 10,
		Retention: DefaultRetention, TemporaryIdle: 5 * time.Minute,
		Logger: slog.Default(),
		NewID:  func() string { return uuid.Must(uuid.NewV7()).String() },
		Random: rand.Float64, Process: &thisProcess, Parallel: 16, Warned: new(Once), localNotes: memory.NewStore(),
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

// WithNoteStore returns the back end that holds the notes of uploads. With no store
// they are kept in memory, where at least this process's retries find them.
func (b *Backend) WithNoteStore() *Backend {
	if b.HasStore() {
		return b
	}
	view := *b
	view.Store = b.localNotes
	return &view
}

// HasBlobs reports whether a blob store is configured.
func (b *Backend) HasBlobs() bool {
	_, isMissing := b.Blobs.(NoBlobs)
	return !isMissing
}

// Queue returns the transport's name for a queue.
func (b *Backend) Queue(name string) string { return names.Queue(b.Prefix, name) }

// WithoutPrefix is the reverse of Queue, for a queue or a container.
func (b *Backend) WithoutPrefix(name string) string { return strings.TrimPrefix(name, b.Queue("")) }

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
		Keys: b.Keys, Unencrypted: b.Unencrypted,
	}
}

// Jitter returns d, give or take a fifth, so that waiters spread out.
func (b *Backend) Jitter(d time.Duration) time.Duration {
	return backoff.Jitter(d, b.Random)
}

// Backoff returns pauses that double from first up to longest.
func (b *Backend) Backoff(first, longest time.Duration) backoff.Policy {
	return backoff.Policy{First: first, Longest: longest, Random: b.Random}
}

// CapDelay returns the part of a delay that the transport can make in one go.
func (b *Backend) CapDelay(delay time.Duration) time.Duration {
	if b.Keys.IsSealing() {
		delay = min(delay, MaxSealedDelay)
	}
	return b.CapForeignDelay(delay)
}

// CapForeignDelay is CapDelay for a reader that is not Sagabus, and so takes no message early.
func (b *Backend) CapForeignDelay(delay time.Duration) time.Duration {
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

// CleanupContext returns a short-lived context for tidying up after ctx has ended.
func CleanupContext(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeout(context.WithoutCancel(ctx), 10*time.Second)
}
