// Package demo keeps set-up and error handling out of the runnable examples.
package demo

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"

	"github.com/sagabus/sagabus/backend"
)

// Backend stands in for backend.FromEnv, on a file that is then removed.
func Backend() (b *backend.Backend, closeAndRemove func()) {
	dir := Must(os.MkdirTemp("", "sagabus"))
	b = Must(backend.Open(context.Background(), "sqlite:"+filepath.Join(dir, "bus.db"), backend.WithLogger(slog.New(slog.DiscardHandler))))
	return b, func() { Check(errors.Join(b.Close(), os.RemoveAll(dir))) }
}

// InFolderWith works in a new folder that holds one file, until leave is called.
func InFolderWith(name, content string) (leave func()) {
	before, dir := Must(os.Getwd()), Must(os.MkdirTemp("", "sagabus"))
	Check(errors.Join(os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600), os.Chdir(dir)))
	return func() { Check(errors.Join(os.Chdir(before), os.RemoveAll(dir))) }
}

// Service is a container.
type Service interface {
	Start(context.Context) error
	Stop(context.Context) error
}

// Start starts services, and returns what stops them.
func Start(services ...Service) (stop func()) {
	for _, s := range services {
		Check(s.Start(context.Background()))
	}
	return func() {
		for _, s := range services {
			Check(s.Stop(context.Background()))
		}
	}
}

// Check panics at an error.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// Must returns the value, or panics at the error.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}
