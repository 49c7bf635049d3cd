package postgres_test

import (
	"context"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

// onOneServer runs tests side by side, each on an empty database of one server.
func onOneServer(t *testing.T, tests map[string]func(t *testing.T, url string)) {
	t.Parallel()
	server := pgtest.Start(t, "fsync=off", "max_connections=200")
	for name, test := range tests {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, server.NewDatabase(t))
		})
	}
}

func logged(t *testing.T) backend.Option {
	return backend.WithLogger(slog.New(slog.NewTextHandler(t.Output(), &slog.HandlerOptions{Level: slog.LevelError})))
}

func open(t *testing.T, url string, opts ...backend.Option) *backend.Backend {
	t.Helper()
	b, err := backend.Open(t.Context(), url, append(opts, logged(t))...)
	must(t, err)
	t.Cleanup(func() { must(t, b.Close()) })
	return b
}

func start(t *testing.T, c *handlers.HandlersContainer) {
	t.Helper()
	must(t, c.Start(t.Context()))
	t.Cleanup(func() { must(t, c.Stop(context.Background())) })
}

// begin returns a transaction on a connection of its own.
func begin(t *testing.T, url string) pgx.Tx {
	t.Helper()
	conn, err := pgx.Connect(t.Context(), url)
	must(t, err)
	t.Cleanup(func() { _ = conn.Close(context.Background()) })
	tx, err := conn.Begin(t.Context())
	must(t, err)
	return tx
}

func exec(t *testing.T, tx pgx.Tx, sql string, args ...any) {
	t.Helper()
	_, err := tx.Exec(t.Context(), sql, args...)
	must(t, err)
}

func eventually(t *testing.T, what string, holds func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("gave up waiting for", what)
		}
	}
}

func awaitValue(t *testing.T, url, sql, want string) {
	t.Helper()
	eventually(t, sql+" to be "+want, func() bool { return pgtest.Do(t, url, sql) == want })
}

func expectValue(t *testing.T, url, sql, want string) {
	t.Helper()
	if got := pgtest.Do(t, url, sql); got != want {
		t.Errorf("%s: got %q, want %q", sql, got, want)
	}
}

func expectError(t *testing.T, err error, texts ...string) {
	t.Helper()
	for _, text := range texts {
		if err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want an error with %q", err, text)
		}
	}
}
