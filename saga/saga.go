// Package saga runs long-lived processes whose data is kept in the store.
//
// A step takes effect once: its change to the data, the record that its message
// was handled and its sends are one atomic write. The step's function may run
// again with its result discarded, so it should act only through its [Instance].
package saga

import (
	"encoding/json"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Saga lists the steps of a process whose data is a D, stored as JSON. One value
// serves every instance, concurrently.
type Saga[D any] interface {
	Define(d *Definition[D])
}

// Register adds a saga to a container. Its instances are stored under the
// service's name and this one, so neither may change: up to 100 letters, digits,
// dots, hyphens and underscores, folded to lower case. Start reports mistakes.
func Register[D any](c *handlers.HandlersContainer, name string, s Saga[D], opts ...Option) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) { wire(w, name, s, opts) })
}

// Inject is [Register] for a saga that the container's constructors build.
func Inject[S Saga[D], D any](c *handlers.HandlersContainer, name string, opts ...Option) {
	seam.Open(c).Register(service.Route, func(w *service.Wiring) {
		if s, ok := service.Resolve[S](w); ok {
			wire[D](w, name, s, opts)
		}
	})
}

// Option configures a saga.
type Option func(*sagas.Saga)

// Optimistic runs steps without a lock, which saves a request each. Steps of one
// instance may then run at once in several processes; one is stored and the
// others run again, at no cost in attempts. The default locks.
func Optimistic() Option { return func(s *sagas.Saga) { s.Optimistic = true } }

// EarlyWait sets how long a message that finds no instance waits for its starter.
// After that a command goes to the poison queue and an event is skipped, unless
// [OnMissing] takes them. The default is a minute.
func EarlyWait(d time.Duration) Option { return func(s *sagas.Saga) { s.EarlyWait = d } }

// Version numbers the shape of the saga's data; the default is 1. Older data
// passes through migrate once for each version, from its own up, and migrate's
// error is the step's. A build never touches data of a higher version: the
// message waits for a build that knows it.
func Version(n int, migrate func(from int, data json.RawMessage) (json.RawMessage, error)) Option {
	return func(s *sagas.Saga) { s.Schema = sagas.Schema{Version: n, Migrate: migrate} }
}

func configure(name string, opts []Option) (s *sagas.Saga, err error) {
	s = &sagas.Saga{EarlyWait: time.Minute, Schema: sagas.Schema{Version: 1}, TimeoutTypes: map[string]string{}, Joins: map[string]bool{}}
	for _, opt := range opts {
		opt(s)
	}
	s.Name, err = names.Saga(name)
	if s.Schema.Version > 1 && s.Schema.Migrate == nil {
		err = errors.Join(err, fmt.Errorf("saga.Version of %.80q has no migration: pass one, if only to return the data as it is", name))
	}
	return s, errors.Join(err, service.AtLeast("saga.Version", s.Schema.Version, 1), service.AtLeast("saga.EarlyWait", s.EarlyWait, 0))
}

func wire[D any](w *service.Wiring, name string, s Saga[D], opts []Option) {
	engine, err := configure(name, opts)
	w.Fail(err)
	if err := codec.Check(reflect.TypeFor[D]()); err != nil {
		w.Fail(fmt.Errorf("the data of the saga %.80q: %w", name, err))
	}
	engine.Optimistic = engine.Optimistic || w.SkipLocks
	if service.IsNil(s) {
		w.Fail(fmt.Errorf("the saga %.80q is nil: pass one", name))
		return
	}
	builtIn := func(kind sagas.Kind) *worker.Route { return routeOf(engine, &sagas.Step{Kind: kind}) }
	if !w.AddSaga(engine, map[string]*worker.Route{
		envelope.TypeReceipt: builtIn(sagas.Receipt), envelope.TypeStop: builtIn(sagas.Stop),
		envelope.TypePartReport: builtIn(sagas.PartReport), envelope.TypeAbortChildren: builtIn(sagas.AbortChildren),
	}) {
		return
	}
	engine.OpenData = func(data []byte) error {
		_, err := openData(data, new(D))
		return err
	}
	d := &Definition[D]{wiring: w, engine: engine, steps: map[reflect.Type]*sagas.Step{}}
	s.Define(d)
	d.finish()
}
