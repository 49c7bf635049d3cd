package service

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/temporary"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Prepare wires the container and stores its subscriptions. It starts no
// receive loop and leaves the container as it is. The caller closes the result.
func (c *Container) Prepare(ctx context.Context, config Config) (_ *Ready, err error) {
	r, name := &Ready{config: config}, c.Name
	defer func() {
		if err != nil {
			err = errors.Join(err, r.Close(ctx))
		}
	}()
	w := c.wire(ctx, r, &name)
	if len(w.mistakes) == 0 {
		if _, err := r.openBackend(ctx); err != nil {
			return nil, err
		}
		r.assemble(name, w)
		r.extend(ctx, w)
	}
	if len(w.mistakes) > 0 {
		return nil, fmt.Errorf("the service %.80q cannot start:\n%w", c.Name, errors.Join(w.mistakes...))
	}
	if names.IsTemporary(r.Worker.Service) {
		release, err := temporary.Keep(ctx, r.Worker.Backend, temporary.Queue{Name: r.Worker.Service, Topics: slices.Sorted(maps.Keys(w.rules))})
		if err != nil {
			return nil, err
		}
		r.OnClose(release)
	}
	return r, r.subscribe(ctx, w)
}

// wire finds the mistakes that show without a back end, and resolves the name.
func (c *Container) wire(ctx context.Context, r *Ready, name *string) *Wiring {
	w := newWiring()
	w.Fail(r.config.check())
	w.Expand = settings.Expander(r.config.Resolver)
	for _, register := range c.registrations[Declare] {
		register(w)
	}
	if w.expandNames(name, &r.config.PoisonQueue, &r.config.ForwardTo) {
		_, nameErr := names.Service("", *name)
		w.Fail(nameErr)
	}
	// Each fails, as it should, if the user has provided the type.
	_ = w.Injector.Provide(func() (*backend.Backend, error) { return r.openBackend(ctx) })
	_ = w.Injector.Provide(func() *slog.Logger { return cmp.Or(r.config.Logger, slog.Default()) })
	r.provideAzureClients(ctx, w)
	for _, register := range c.registrations[Route] {
		register(w)
	}
	w.routeForeign()
	w.checkSubscriptions()
	w.checkSchedules()
	return w
}

func (r *Ready) openBackend(ctx context.Context) (*backend.Backend, error) {
	if r.config.Backend == nil {
		b, err := backend.FromEnv(ctx, backend.WithLogger(r.config.Logger))
		if err != nil {
			return nil, err
		}
		r.config.Backend = b
		r.OnClose(func(context.Context) error { return b.Close() })
	}
	return r.config.Backend, seam.Open(r.config.Backend).Err
}

// assemble makes the worker, and finds the mistakes that depend on the back end.
func (r *Ready) assemble(name string, w *Wiring) {
	config := r.config
	b := seam.Open(config.Backend).Patient()
	service, err := names.Service(b.Prefix, name)
	if w.Fail(err) {
		return
	}
	b.Logger = cmp.Or(config.Logger, b.Logger).With("service", service)
	if len(w.Sagas) > 0 || len(w.rules) > 0 || len(w.unsubscribed) > 0 || config.DuplicateWindow > 0 {
		w.Fail(b.NeedStore())
	}
	if config.ForwardTo != "" {
		config.ForwardTo, err = names.Service(b.Prefix, config.ForwardTo)
		w.Fail(err)
		if config.ForwardTo == service || len(w.routes)+len(w.fallback) > 0 || names.IsPoison(service) {
			w.Fail(errors.New("handlers.WithForwardTo is for a service with no handlers, and must name another service"))
		}
	}
	sender := b.Sender(service)
	sender.ReplyTo, sender.Propagate, sender.Hooks = service, config.Propagate, config.Hooks
	sender.Expand = w.Expand
	w.Fail(sender.DeclareAFBus(config.AFBus))
	if slices.Contains(sender.AFBus, service) || slices.Contains(sender.AFBus, config.ForwardTo) && config.ForwardTo != "" {
		w.Fail(errors.New("handlers.WithAFBus names this service, or the one that it forwards to: name only services that run on AFBus"))
	}
	if w.NeedsBlobs && !b.HasBlobs() {
		w.Fail(errors.New("blob bindings need a blob store, and this back end has none: set SAGABUS_BLOB_URL or pass backend.WithBlobs"))
	}
	w.applyDefaults(config.Policy)
	r.Worker = &worker.Worker{
		Settings: config.Settings, Service: service, Backend: b, Sender: sender,
		Routes: w.routes, Fallback: w.fallback, Plain: w.plain, Budget: worker.NewMemoryBudget(config.BodyBudget),
		Pause: catalog.WatchPause(b, service),
	}
	r.Worker.Queue, r.Worker.PoisonQueue, err = queues(b, service, strings.TrimSpace(config.PoisonQueue))
	w.Fail(err)
	r.Housekeeper = housekeeping.Housekeeper{Backend: b, Service: service, PoisonQueue: r.Worker.PoisonQueue, Resend: outbox.Resend}
	r.assembleSchedules(w)
	r.addGate(w)
}

// queues returns what a service reads, and where its failures go. For a poison
// container, the custom name is that of the queue it reads.
func queues(b *storage.Backend, service, custom string) (input, poison string, err error) {
	poison = service + names.PoisonSuffix
	switch {
	case custom == service:
		return "", "", errors.New("handlers.WithPoisonQueue names the service's own queue: name another")
	case !names.IsPoison(service):
		return service, cmp.Or(custom, poison), nil
	}
	if _, err := names.Service(b.Prefix, poison); err != nil {
		// Too long to take the suffix again, so it shares what is left of its name.
		poison = strings.TrimRight(service[:len(service)-2*len(names.PoisonSuffix)], "-") + names.PoisonSuffix + names.PoisonSuffix
	}
	return cmp.Or(custom, service), poison, nil
}

func (r *Ready) subscribe(ctx context.Context, w *Wiring) error {
	b, service := r.Worker.Backend, r.Worker.Service
	// A publisher never creates a temporary queue, so it must be there first.
	if names.IsTemporary(service) {
		receiver, err := b.Transport.Listen(ctx, b.Queue(service), transport.ListenOptions{Lease: r.config.LeaseTime, Prefetch: 1, Temporary: b.TemporaryIdle})
		if err != nil {
			return err
		}
		_ = receiver.Close() // it holds nothing
	}
	for _, topic := range slices.Sorted(maps.Keys(w.unsubscribed)) {
		if err := topics.Unsubscribe(ctx, b, topic, service, w.unsubscribed[topic]...); err != nil {
			return fmt.Errorf("unsubscribing from %s: %w", topic, err)
		}
	}
	for _, topic := range slices.Sorted(maps.Keys(w.rules)) {
		s := topics.Subscription{Topic: topic, Service: service, Rules: w.rules[topic], Types: w.wantedTypes(topic, r.config.ForwardTo != "")}
		if !slices.ContainsFunc(s.Rules, func(rule topics.Rule) bool { return rule != topics.Rule{Filter: "TRUE"} }) {
			s.Rules = nil // spares every publisher the filter
		}
		if err := topics.Subscribe(ctx, b, s); err != nil {
			return fmt.Errorf("subscribing to %s: %w", topic, err)
		}
	}
	return nil
}
