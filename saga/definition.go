package saga

import (
	"context"
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/codec"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Definition collects a saga's steps, at most one for each message type.
type Definition[D any] struct {
	wiring     *service.Wiring
	engine     *sagas.Saga
	steps      map[reflect.Type]*sagas.Step
	hasStarter bool
	// afterSteps holds what refers to steps that may be listed later.
	afterSteps []func()
}

// Step changes an instance in answer to a message. If it fails, it spends an
// attempt, leaves the data as it was and sends nothing.
type Step[D, M any] func(ctx context.Context, s *Instance[D], msg M) error

// Lookup finds a message's key with its metadata at hand, and may do I/O. Its
// error spends an attempt. Its first answer is stored and holds for every later
// delivery of the message, which costs two requests.
type Lookup[M any] func(ctx context.Context, meta bus.Metadata, msg M) (key string, err error)

// StartedBy adds a step that starts the instance with the message's key, or
// joins it if it is running. After the instance has ended, it starts a fresh run.
// Any string is a key but the empty one, which is a permanent failure here and
// skips any other step.
func StartedBy[D, M any](d *Definition[D], key func(M) string, step Step[D, M], opts ...StepOption) {
	addStep(d, keyed(sagas.Starter, key), step, opts)
}

// On adds a step for the running instance with the message's key. A message that
// finds none waits for a starter (see [EarlyWait]), unless it was sent before the
// last run ended. Then a command goes to the poison queue, and an event or a late
// reply is dropped, unless [OnMissing] takes them.
func On[D, M any](d *Definition[D], key func(M) string, step Step[D, M], opts ...StepOption) {
	addStep(d, keyed(sagas.ByKey, key), step, opts)
}

// StartedByLookup is [StartedBy] with a [Lookup] for the key.
func StartedByLookup[D, M any](d *Definition[D], lookup Lookup[M], step Step[D, M], opts ...StepOption) {
	addStep(d, lookedUp(sagas.Starter, lookup), step, opts)
}

// OnLookup is [On] with a [Lookup] for the key.
func OnLookup[D, M any](d *Definition[D], lookup Lookup[M], step Step[D, M], opts ...StepOption) {
	addStep(d, lookedUp(sagas.ByKey, lookup), step, opts)
}

// OnAlias is [On] for a key that a step gave its instance with
// [Instance.AddAlias]. An alias of several running instances is a permanent failure.
func OnAlias[D, M any](d *Definition[D], alias func(M) string, step Step[D, M], opts ...StepOption) {
	addStep(d, keyed(sagas.ByAlias, alias), step, opts)
}

// OnGroup adds a step that runs once for each running instance that has called
// [Instance.JoinGroup] with the message's group, which may be none. Each gets a
// copy of the message through the queue, and so succeeds or fails alone.
func OnGroup[D, M any](d *Definition[D], group func(M) string, step Step[D, M], opts ...StepOption) {
	addStep(d, keyed(sagas.ByGroup, group), step, opts)
}

// OnReply adds a step for replies to what the saga sent. A reply needs no key,
// and reaches only the run that asked.
func OnReply[D, M any](d *Definition[D], step Step[D, M], opts ...StepOption) {
	addStep(d, &sagas.Step{Kind: sagas.Reply}, step, opts)
}

// OnTimeout adds a step for a timeout that the instance set. A timeout that was
// moved or cancelled, or whose run has ended, is dropped.
func OnTimeout[D, M any](d *Definition[D], step Step[D, M], opts ...StepOption) {
	wireNames := addStep(d, &sagas.Step{Kind: sagas.Timeout}, step, opts)
	for _, name := range wireNames {
		d.engine.TimeoutTypes[name] = wireNames[0]
	}
}

// Absence says why a message found no running instance.
type Absence string

const (
	// NotStarted means that no starter came within [EarlyWait].
	NotStarted Absence = "not started"
	// Ended means that the last run has completed or been aborted, and no other followed.
	Ended Absence = "ended"
)

// OnMissing takes over the messages of an On, OnLookup, OnAlias or OnReply step
// that find no running instance. Like a step, it takes effect once.
func OnMissing[D, M any](d *Definition[D], hook func(ctx context.Context, b *bus.Bus, msg M, why Absence) error) {
	d.afterSteps = append(d.afterSteps, func() {
		t := reflect.TypeFor[M]()
		step := d.steps[t]
		if hook == nil || step == nil || step.Missing != nil || step.Kind == sagas.Starter || step.Kind == sagas.Timeout || step.Kind == sagas.ByGroup {
			d.fail("OnMissing for %s needs one hook, and an On, OnLookup, OnAlias or OnReply step of that type", t)
			return
		}
		step.Missing = func(ctx context.Context, b *bus.Bus, msg any, hasEnded bool) error {
			if hasEnded {
				return hook(ctx, b, msg.(M), Ended)
			}
			return hook(ctx, b, msg.(M), NotStarted)
		}
	})
}

// StepOption configures one step.
type StepOption func(*worker.Policy)

// MaxAttempts overrides the container's number of attempts for one step.
func MaxAttempts(n int) StepOption { return func(p *worker.Policy) { p.MaxAttempts = n } }

// Backoff overrides the container's delay between attempts for one step.
func Backoff(f func(attempt int) time.Duration) StepOption {
	return func(p *worker.Policy) { p.Backoff = f }
}

// TimeLimit overrides the container's time limit for one step.
func TimeLimit(d time.Duration) StepOption { return func(p *worker.Policy) { p.TimeLimit = d } }

// keyed and lookedUp return nil for a missing function.
func keyed[M any](kind sagas.Kind, key func(M) string) *sagas.Step {
	if key == nil {
		return nil
	}
	return &sagas.Step{Kind: kind, Key: func(_ context.Context, _ bus.Metadata, msg any) (string, error) { return key(msg.(M)), nil }}
}

func lookedUp[M any](kind sagas.Kind, lookup Lookup[M]) *sagas.Step {
	if lookup == nil {
		return nil
	}
	return &sagas.Step{Kind: kind, KeyMayChange: true, Key: func(ctx context.Context, meta bus.Metadata, msg any) (string, error) {
		return lookup(ctx, meta, msg.(M))
	}}
}

func addStep[D, M any](d *Definition[D], erased *sagas.Step, step Step[D, M], opts []StepOption) (wireNames []string) {
	t := reflect.TypeFor[M]()
	if erased == nil || step == nil || names.Base(t) == reflect.TypeFor[bus.Raw]() {
		d.fail("the step for %s needs a message type of its own, and no nil function", t)
		return nil
	}
	erased.Decode = func(e *envelope.Envelope, body []byte) (any, error) { return worker.Decode[M](e, body) }
	erased.Run = erase(step)
	d.steps[t], d.hasStarter = erased, d.hasStarter || erased.Kind == sagas.Starter
	route := d.route(erased, opts)
	if erased.Kind == sagas.Starter {
		for _, l := range route.Limits {
			d.engine.StarterLimits = append(d.engine.StarterLimits, l.Normal())
		}
	}
	return d.wiring.AddRoute(t, route, false)
}

func (d *Definition[D]) route(step *sagas.Step, opts []StepOption) *worker.Route {
	route := routeOf(d.engine, step)
	for _, opt := range opts {
		opt(&route.Policy)
	}
	return route
}

func routeOf(engine *sagas.Saga, step *sagas.Step) *worker.Route {
	isFor := func(e *envelope.Envelope) bool { return engine.IsFor(step.Kind, e) }
	return &worker.Route{Name: engine.RouteName(), IsFor: isFor, Run: engine.Route(step)}
}

func erase[D, M any](step Step[D, M]) func(context.Context, *bus.Bus, []byte, any) ([]byte, error) {
	return func(ctx context.Context, b *bus.Bus, data []byte, msg any) ([]byte, error) {
		s := &Instance[D]{Bus: b}
		edit, err := openData(data, &s.Data)
		if err != nil {
			return nil, err
		}
		if err := step(ctx, s, msg.(M)); err != nil {
			return nil, err
		}
		data, err = edit.Encode()
		return data, bus.Permanent(err)
	}
}

func openData[D any](data []byte, into *D) (codec.Edit, error) {
	edit, err := codec.Open(data, into)
	if err != nil {
		err = fmt.Errorf("the stored data does not fit %s; raise saga.Version and migrate it: %w", reflect.TypeFor[D](), err)
	}
	return edit, err
}

func (d *Definition[D]) fail(format string, t reflect.Type) {
	d.wiring.Fail(fmt.Errorf("the saga %s: %s", d.engine.Name, fmt.Sprintf(format, t)))
}

func (d *Definition[D]) finish() {
	for _, f := range d.afterSteps {
		f()
	}
	if !d.hasStarter {
		d.fail("nothing starts a %s: add saga.StartedBy to its Define", reflect.TypeFor[D]())
	}
}
