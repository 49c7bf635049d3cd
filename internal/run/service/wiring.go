package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"

	"go.uber.org/dig"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/send/topics"
)

// Phase orders registrations, so that users may make them in any order.
type Phase int

// The phases of wiring.
const (
	// Declare is for constructors and aliases, and Route for what uses them.
	Declare Phase = iota
	Route
)

// Wiring is a container being put together. It collects every mistake.
type Wiring struct {
	Readable
	Injector *dig.Container
	// SkipLocks makes every saga optimistic.
	SkipLocks  bool
	NeedsBlobs bool
	// Expand fills in each %name% of a name.
	Expand func(name string) (string, error)

	mistakes     []error
	types        map[string]reflect.Type
	aliases      map[string][]string
	routes       map[string][]*worker.Route
	fallback     []*worker.Route
	limits       map[string]worker.RouteLimit
	rules        map[string][]topics.Rule
	unsubscribed map[string][]string
	schedules    []declaredSchedule
	plain        *foreign.Plain
	plainType    reflect.Type
	extensions   []Extension
}

func newWiring() *Wiring {
	return &Wiring{
		Injector: dig.New(dig.RecoverFromPanics()),
		types:    map[string]reflect.Type{}, aliases: map[string][]string{}, routes: map[string][]*worker.Route{},
		rules: map[string][]topics.Rule{}, unsubscribed: map[string][]string{}, limits: map[string]worker.RouteLimit{},
	}
}

// Fail notes a mistake, and reports whether there was one.
func (w *Wiring) Fail(err error) bool {
	if err != nil {
		w.mistakes = append(w.mistakes, err)
	}
	return err != nil
}

// Resolve builds a value with the container's constructors.
func Resolve[T any](w *Wiring) (value T, ok bool) {
	if err := w.Injector.Invoke(func(built T) { value = built }); err != nil {
		// The first link of dig's chain names only the function above.
		cause := cmp.Or(errors.Unwrap(err), err)
		w.Fail(fmt.Errorf("%s cannot be built; pass Provide a constructor for it and for all it needs: %w", reflect.TypeFor[T](), cause))
		return value, false
	}
	return value, true
}

// IsNil reports whether a handler or saga is missing.
func IsNil(value any) bool {
	v := reflect.ValueOf(value)
	return !v.IsValid() || (v.Kind() == reflect.Pointer || v.Kind() == reflect.Func) && v.IsNil()
}

// claimWireNames reserves a message type's name, and returns it with its aliases after it.
func (w *Wiring) claimWireNames(t reflect.Type) []string {
	name, err := w.wireName(t)
	if w.Fail(err) || !w.claim(name, t) {
		return nil
	}
	return append([]string{name}, w.aliases[name]...)
}

func (w *Wiring) claim(name string, t reflect.Type) bool {
	t = names.Base(t)
	if other := w.types[name]; other != nil && other != t {
		w.Fail(fmt.Errorf("%s.%s and %s.%s share the wire name %q: give one a MessageName() string method with another",
			other.PkgPath(), other.Name(), t.PkgPath(), t.Name(), name))
		return false
	}
	w.types[name] = t
	return true
}

// Alias lets messages with a former wire name reach a type's routes.
func (w *Wiring) Alias(t reflect.Type, former string) {
	former = strings.TrimSpace(former)
	known := w.claimWireNames(t)
	if known != nil && !w.Fail(names.Text("an alias of "+t.String(), former)) && !slices.Contains(known, former) && w.claim(former, t) {
		w.aliases[known[0]] = append(w.aliases[known[0]], former)
	}
}

// AddRoute routes a message type, and returns its wire names. A name that is
// only a default gets a number if it is taken.
func (w *Wiring) AddRoute(t reflect.Type, r *worker.Route, isDefaultName bool) []string {
	if names.Base(t) == reflect.TypeFor[bus.Raw]() {
		w.fallback = w.appendRoute(w.fallback, t, r, isDefaultName)
		return nil
	}
	wireNames := w.claimWireNames(t)
	if wireNames == nil {
		return nil
	}
	w.Fail(codec.Check(t))
	routes := w.appendRoute(w.routes[wireNames[0]], t, r, isDefaultName)
	for _, name := range wireNames {
		w.routes[name] = routes
	}
	return wireNames
}

func (w *Wiring) appendRoute(routes []*worker.Route, t reflect.Type, r *worker.Route, isDefaultName bool) []*worker.Route {
	w.Fail(errors.Join(AtLeast("MaxAttempts of "+r.Name, r.MaxAttempts, 0), AtLeast("TimeLimit of "+r.Name, r.TimeLimit, 0)))
	w.addLimits(t, r)
	base := r.Name
	for n := 2; slices.ContainsFunc(routes, func(other *worker.Route) bool { return other.Name == r.Name }); n++ {
		if !isDefaultName {
			w.Fail(fmt.Errorf("%s takes %s twice: a handler's name, like a saga, may have a type only once", r.Name, t))
			return routes
		}
		r.Name = fmt.Sprintf("%s#%d", base, n)
	}
	return append(routes, r)
}

// AddSaga adds a saga, with its routes for the bus's own types.
func (w *Wiring) AddSaga(s *sagas.Saga, builtIn map[string]*worker.Route) bool {
	if w.Saga(s.Name) != nil {
		return !w.Fail(fmt.Errorf("two sagas are named %q: give each its own name", s.Name))
	}
	w.Sagas = append(w.Sagas, s)
	for messageType, r := range builtIn {
		w.AddOwnRoute(messageType, r)
	}
	return true
}

// AddOwnRoute routes one of the bus's own types, which no Go type stands for.
func (w *Wiring) AddOwnRoute(messageType string, r *worker.Route) {
	w.routes[messageType] = w.appendRoute(w.routes[messageType], nil, r, false)
}

// Subscribe adds rules for a topic. No rules means every event.
func (w *Wiring) Subscribe(topic string, rules []topics.Rule) {
	topic, err := names.Topic(topic)
	if w.Fail(err) {
		return
	}
	for _, rule := range rules {
		if err := rule.Check(); err != nil {
			w.Fail(fmt.Errorf("the rule %.100q of the topic %s: %w", strings.TrimSpace(rule.Filter+" "+rule.Action), topic, err))
		}
	}
	if len(rules) == 0 {
		rules = []topics.Rule{{Filter: "TRUE"}}
	}
	w.rules[topic] = append(w.rules[topic], rules...)
}

// Unsubscribe drops wire names from a subscription or, given none, all of it.
func (w *Wiring) Unsubscribe(topic string, types []string) {
	if topic, err := names.Topic(topic); !w.Fail(err) {
		w.unsubscribed[topic] = append(w.unsubscribed[topic], types...)
	}
}

func (w *Wiring) checkSubscriptions() {
	for _, topic := range slices.Sorted(maps.Keys(w.unsubscribed)) {
		if len(w.unsubscribed[topic]) == 0 && w.rules[topic] != nil {
			w.Fail(fmt.Errorf("the topic %s is both subscribed and unsubscribed: drop one of the calls", topic))
		}
	}
}

// wantedTypes returns what a subscription to the topic asks for.
func (w *Wiring) wantedTypes(topic string, forwardsAll bool) []string {
	if forwardsAll || len(w.fallback) > 0 {
		return []string{topics.AnyType}
	}
	return slices.DeleteFunc(slices.Sorted(maps.Keys(w.routes)), func(name string) bool {
		return w.types[name] == nil || slices.Contains(w.unsubscribed[topic], name)
	})
}

// applyDefaults fills what the routes leave to the container.
func (w *Wiring) applyDefaults(p worker.Policy) {
	for _, r := range slices.Concat(append(slices.Collect(maps.Values(w.routes)), w.fallback)...) {
		r.MaxAttempts, r.TimeLimit = cmp.Or(r.MaxAttempts, p.MaxAttempts), cmp.Or(r.TimeLimit, p.TimeLimit)
		if r.Backoff == nil {
			r.Backoff = p.Backoff
		}
	}
}

// Extension is something that handlers bring along, such as their database.
type Extension interface {
	// Extend is called once the service has its worker. An error keeps it from starting.
	Extend(ctx context.Context, r *Ready) error
}

// Extend adds an extension, unless another handler has.
func (w *Wiring) Extend(e Extension) {
	if !slices.Contains(w.extensions, e) {
		w.extensions = append(w.extensions, e)
	}
}

func (r *Ready) extend(ctx context.Context, w *Wiring) {
	for _, e := range w.extensions {
		if len(w.mistakes) == 0 {
			w.Fail(e.Extend(ctx, r))
		}
	}
}
