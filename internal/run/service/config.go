// Package service is the inside of handlers.HandlersContainer: it collects
// registrations, wires them into a worker, and runs that on a queue.
package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Config holds a container's options.
type Config struct {
	worker.Settings
	worker.Policy
	// Backend is nil for one from the environment, which the container owns.
	Backend     *backend.Backend
	Logger      *slog.Logger
	Concurrency int
	MaxPoll     time.Duration
	PoisonQueue string
	Propagate   []string
	Hooks       []func(context.Context, *collect.Outgoing) error
	AFBus       []string
	// Resolver, if set, is asked for each %name% before the settings.
	Resolver func(name string) (string, bool)
}

// Defaults returns the configuration of a container with no options.
func Defaults() Config {
	return Config{
		Settings:    worker.Settings{LeaseTime: receive.DefaultLease, UnknownTypeWait: 5 * time.Minute, BodyBudget: 256 << 20},
		Policy:      worker.Policy{MaxAttempts: 20},
		Concurrency: receive.DefaultConcurrency,
		MaxPoll:     receive.DefaultMaxPoll,
	}
}

func (c Config) check() error {
	return errors.Join(
		AtLeast("handlers.WithConcurrency", c.Concurrency, 1),
		AtLeast("handlers.WithMaxAttempts", c.MaxAttempts, 1),
		AtLeast("handlers.WithLease", c.LeaseTime, 100*time.Millisecond),
		AtLeast("handlers.WithMaxPollInterval", c.MaxPoll, time.Millisecond),
		AtLeast("handlers.WithTimeLimit", c.TimeLimit, 0),
		AtLeast("handlers.WithUnknownTypeWait", c.UnknownTypeWait, 0),
		AtLeast("handlers.WithDefaultTTL", c.DefaultTTL, 0),
		AtLeast("handlers.WithDuplicateDetection", c.DuplicateWindow, 0),
		AtLeast("handlers.WithMemoryBudget", c.BodyBudget, 1),
	)
}

// AtLeast reports an option whose value is too small.
func AtLeast[T ~int | ~int64](option string, value, least T) error {
	if value < least {
		return fmt.Errorf("%s got %v: pass at least %v", option, value, least)
	}
	return nil
}

// expandNames resolves the names that a container is configured with.
func (w *Wiring) expandNames(configured ...*string) (ok bool) {
	ok = true
	for _, name := range configured {
		expanded, err := w.Expand(*name)
		*name, ok = expanded, !w.Fail(err) && ok
	}
	return ok
}

// ApplySettings takes a container's defaults from the working directory's
// settings. Wiring reports what is wrong with them.
func (c *Container) ApplySettings() {
	var q settings.Queues
	s, err := settings.Load(".")
	if err == nil {
		q, err = s.Queues()
	}
	c.Config.Concurrency = cmp.Or(q.Concurrency, c.Config.Concurrency)
	c.Config.MaxAttempts = cmp.Or(q.MaxDequeueCount, c.Config.MaxAttempts)
	c.Config.MaxPoll = cmp.Or(q.MaxPoll, c.Config.MaxPoll)
	c.Register(Declare, func(w *Wiring) {
		w.Fail(err)
		w.SkipLocks = q.SkipLocks
	})
}
