// Package workload is the work that the benchmarks time. It runs on the public
// API with default settings, but for [Workers]. Each workload is timed until its
// last message is acknowledged, and fails the test if a count is wrong.
package workload

import (
	"context"
	"fmt"
	"log/slog"
	"math/rand/v2"
	"path/filepath"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	_ "github.com/sagabus/sagabus/backend/postgres" // drivers to measure
	_ "github.com/sagabus/sagabus/claimcheck/redis" // a driver to measure
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	_ "github.com/sagabus/sagabus/persistence/redis"  // a driver to measure
	_ "github.com/sagabus/sagabus/transport/rabbitmq" // a driver to measure
	_ "github.com/sagabus/sagabus/transport/redis"    // a driver to measure
)

// Workers is the number of senders, and of each service's handlers.
const Workers = 64

// patience is how long a wait may see no progress.
const patience = 2 * time.Minute

// Message is 256 bytes of JSON.
type Message struct {
	Number int    `json:"number"`
	Text   string `json:"text"`
}

var filler = strings.Repeat("0123456789abcdef", 16)

// NewMessage returns the message with a number.
func NewMessage(number int) Message {
	return Message{number, filler[len(`{"number":,"text":""}`)+len(fmt.Sprint(number)):]}
}

// Result is how much was done in what time.
type Result struct {
	Count int
	Took  time.Duration
}

// Rate is the count per second.
func (r Result) Rate() float64 { return float64(r.Count) / r.Took.Seconds() }

// Timed times a function that does count things.
func Timed(count int, work func()) Result {
	start := time.Now()
	work()
	return Result{count, time.Since(start)}
}

// Must ends the test at an error.
func Must(tb testing.TB, err error) {
	if err != nil {
		tb.Helper()
		tb.Fatal(err)
	}
}

// Expect ends the test at a wrong count.
func Expect(tb testing.TB, what string, got, want int) {
	if got != want {
		tb.Helper()
		tb.Fatalf("%s: got %d, want %d", what, got, want)
	}
}

// Parallel does the numbers below n on [Workers] goroutines.
func Parallel(tb testing.TB, n int, do func(number int) error) {
	tb.Helper()
	var next atomic.Int64
	group, ctx := errgroup.WithContext(tb.Context())
	for range Workers {
		group.Go(func() error {
			for i := int(next.Add(1)) - 1; i < n && ctx.Err() == nil; i = int(next.Add(1)) - 1 {
				if err := do(i); err != nil {
					return err
				}
			}
			return nil
		})
	}
	Must(tb, group.Wait())
}

// Await waits until a count has reached n, and ends the test if it stands still.
func Await(tb testing.TB, what string, n int, count func() int) {
	tb.Helper()
	last, moved := 0, time.Now()
	for now := count(); now < n; now = count() {
		if now != last {
			last, moved = now, time.Now()
		} else if time.Since(moved) > patience {
			tb.Fatalf("%s: stuck at %d of %d", what, now, n)
		}
		time.Sleep(time.Millisecond)
	}
}

// Name returns a new name for a queue, or a prefix.
func Name() string { return fmt.Sprintf("w%010x", rand.Int64N(1<<40)) }

// SQLite returns the URL of a new file.
func SQLite(tb testing.TB) string { return "sqlite:" + filepath.Join(tb.TempDir(), "bus.db") }

// Warnings logs to the test's output, and so keeps out of a printed table.
func Warnings(tb testing.TB) *slog.Logger {
	return slog.New(slog.NewTextHandler(tb.Output(), &slog.HandlerOptions{Level: slog.LevelWarn}))
}

// Open opens a back end that is empty, until the test ends.
func Open(tb testing.TB, url string, opts ...backend.Option) *backend.Backend {
	tb.Helper()
	if !strings.HasPrefix(url, "sqlite:") {
		opts = append([]backend.Option{backend.WithPrefix(Name())}, opts...) // a server is shared
	}
	b, err := backend.Open(tb.Context(), url, append(opts, backend.WithLogger(Warnings(tb)))...)
	Must(tb, err)
	tb.Cleanup(func() { Must(tb, b.Close()) })
	return b
}

// Container returns a service with [Workers] handlers.
func Container(b *backend.Backend, service string, opts ...handlers.Option) *handlers.HandlersContainer {
	return handlers.NewContainer(service, append([]handlers.Option{handlers.WithBackend(b), handlers.WithConcurrency(Workers)}, opts...)...)
}

// Depth counts a service's messages. RabbitMQ leaves out those being handled.
func Depth(tb testing.TB, b *backend.Backend, service string) int {
	drivers := seam.Open(b)
	counts, err := drivers.Transport.Count(tb.Context(), drivers.Queue(service))
	Must(tb, err)
	return counts.Total
}

// Work starts a container, lets it handle at least n messages and stops it,
// which waits for the acknowledgements.
func Work(tb testing.TB, c *handlers.HandlersContainer, n int) time.Duration {
	tb.Helper()
	return Timed(n, func() {
		start(tb, c)
		awaitHandled(tb, c, n)
		stop(tb, c)
	}).Took
}

func start(tb testing.TB, c *handlers.HandlersContainer) {
	Must(tb, c.Start(tb.Context()))
	tb.Cleanup(func() { stop(tb, c) })
}

func stop(tb testing.TB, c *handlers.HandlersContainer) {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	Must(tb, c.Stop(ctx))
}

func awaitHandled(tb testing.TB, c *handlers.HandlersContainer, n int) {
	Await(tb, "handled messages", n, func() int {
		stats := c.Stats()
		if stats != (handlers.Stats{Handled: stats.Handled}) {
			tb.Fatalf("not every message was handled at the first try: %+v", stats)
		}
		return int(stats.Handled)
	})
}
