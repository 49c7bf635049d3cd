package handlers

import (
	"context"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Handle is a handler for messages of type M. It runs at least once for each,
// and concurrently for different ones. An error or a panic spends an attempt and
// discards its sends. The context ends when the message's lease is lost, the
// time limit passes, or a stop runs out of time.
type Handle[M any] interface {
	Handle(ctx context.Context, b *bus.Bus, msg M) error
}

// Register adds a handler. A type may have several: they run in the order they
// were registered, each with its own attempts and its own copy of the message,
// and one that has succeeded does not run again when another is retried.
func Register[M any](c *HandlersContainer, h Handle[M], opts ...HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) { addHandler(w, h, opts) })
}

// RegisterFunc is [Register] for a function.
func RegisterFunc[M any](c *HandlersContainer, f func(context.Context, *bus.Bus, M) error, opts ...HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if !service.IsMissing[M](w, f) {
			addRoute(w, service.FuncName(f), f, opts)
		}
	})
}

// Inject is [Register] for a handler that the constructors given to
// [HandlersContainer.Provide] build, once, at the start.
func Inject[H Handle[M], M any](c *HandlersContainer, opts ...HandlerOption) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if h, ok := service.Resolve[H](w); ok {
			addHandler[M](w, h, opts)
		}
	})
}

// Provide adds constructors for injection, by the rules of go.uber.org/dig. They
// can ask for each other's results, the *slog.Logger and the *backend.Backend.
// On Azure Storage they can also ask for the *azqueue.ServiceClient, the
// *aztables.ServiceClient and the *azblob.Client of the configured account.
func (c *HandlersContainer) Provide(constructors ...any) {
	seam.Open(c).Register(service.Declare, func(w *service.Wiring) {
		for _, constructor := range constructors {
			w.Fail(w.Injector.Provide(constructor))
		}
	})
}

// Alias lets messages and timeouts that were sent under a type's former wire
// names reach the handlers and saga steps of M.
func Alias[M any](c *HandlersContainer, formerNames ...string) {
	seam.Open(c).Register(service.Declare, func(w *service.Wiring) {
		for _, name := range formerNames {
			w.Alias(reflect.TypeFor[M](), name)
		}
	})
}

func addHandler[M any](w *service.Wiring, h Handle[M], opts []HandlerOption) {
	if !service.IsMissing[M](w, h) {
		addRoute(w, service.TypeName(h), h.Handle, opts)
	}
}

func addRoute[M any](w *service.Wiring, defaultName string, handle func(context.Context, *bus.Bus, M) error, opts []HandlerOption) {
	service.AddHandler[M](w, defaultName, worker.Handler(handle), opts)
}

// HandlerOption configures one handler.
type HandlerOption func(*worker.Route)

// Named names a handler, in logs and in the ids of its sends. The default is the
// name of its type or function. Function literals are numbered in the order of
// their registration for a message type, so name them if that order may change.
func Named(name string) HandlerOption { return func(r *worker.Route) { r.Name = name } }

// MaxAttempts overrides [WithMaxAttempts] for one handler.
func MaxAttempts(n int) HandlerOption { return func(r *worker.Route) { r.MaxAttempts = n } }

// Backoff overrides [WithBackoff] for one handler.
func Backoff(f func(attempt int) time.Duration) HandlerOption {
	return func(r *worker.Route) { r.Backoff = f }
}

// TimeLimit overrides [WithTimeLimit] for one handler.
func TimeLimit(d time.Duration) HandlerOption { return func(r *worker.Route) { r.TimeLimit = d } }
