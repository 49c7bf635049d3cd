package worker

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// During a rollout the processes of a service have different handlers. A message that
// this one cannot take goes back to the queue for one that can.

// The reasons to wait, as the envelope stores them.
const (
	unknownReason  = "unknown"
	passedOnReason = "elsewhere"
)

// SagaRoute returns the name of all a saga's routes.
func SagaRoute(saga string) string { return "saga:" + saga }

// Handles returns the names of the routes of each message type.
func (w *Worker) Handles() map[string][]string {
	handles := make(map[string][]string, len(w.Routes))
	for messageType, routes := range w.Routes {
		for _, r := range routes {
			handles[messageType] = append(handles[messageType], r.Name)
		}
	}
	for _, r := range w.Fallback {
		handles[catalog.AnyType] = append(handles[catalog.AnyType], r.Name)
	}
	for messageType, routes := range handles {
		handles[messageType] = append(routes, envelope.PartsOnly)
	}
	return handles
}

func hasRoute(routes []*Route, name string) bool {
	return slices.ContainsFunc(routes, func(r *Route) bool { return r.Name == name })
}

// lacksSagaStep reports whether the message is for a saga that has no step for it here.
func (m *message) lacksSagaStep(routes []*Route) bool {
	return m.env.To.Saga != "" && !m.readsPoison() && !hasRoute(routes, SagaRoute(m.env.To.Saga))
}

// findHandler decides about a message that lacks its route here, unless the other
// routes for its type should have it.
func (m *message) findHandler(ctx context.Context, routes []*Route) (_ verdict, isDecided bool) {
	if len(routes) == 0 {
		return m.unknown(ctx), true
	}
	return m.passOnTo(ctx, time.Second, func(route string) bool { return route == SagaRoute(m.env.To.Saga) })
}

// declined decides about a message that every route here has turned down.
func (m *message) declined(ctx context.Context, routes []*Route) verdict {
	if v, isDecided := m.passOnTo(ctx, 0, func(route string) bool { return route != envelope.PartsOnly && !hasRoute(routes, route) }); isDecided {
		return v
	}
	if saga := m.env.To.Saga; saga != "" && !m.readsPoison() && !hasRoute(m.Routes[envelope.TypeReceipt], SagaRoute(saga)) {
		return m.awaitNewerBuild(ctx, fmt.Errorf("%s has no saga %.200q, which this message is for: bring it back", m.Service, saga))
	}
	return m.verdictFor(storage.Refuse(m.declinedError()))
}

// unknown decides about a message that this build has no route for.
func (m *message) unknown(ctx context.Context) verdict {
	e := m.env
	if bodies.KnowsEncoding(e) {
		maxAge := time.Second
		if e.Progress.Waiting.For(unknownReason) >= m.UnknownTypeWait {
			maxAge = 0 // the poison queue is next
		}
		if v, isDecided := m.passOnTo(ctx, maxAge, func(route string) bool { return e.Only == "" || route == e.Only }); isDecided {
			return v
		}
	}
	if e.Topic != "" && m.Backend.HasStore() && !m.readsPoison() {
		subscriptions, err := topics.Of(ctx, m.Backend, e.Topic)
		if err != nil {
			return m.verdictFor(err)
		}
		if !slices.ContainsFunc(subscriptions, func(s topics.Subscription) bool { return s.Service == m.Service && s.Wants(e.Type) }) {
			return verdict{outcome: Ignored}
		}
	}
	return m.awaitNewerBuild(ctx, m.unknownError())
}

func (m *message) awaitNewerBuild(ctx context.Context, cause error) verdict {
	waiting := m.env.Progress.Waiting
	left := m.UnknownTypeWait - waiting.For(unknownReason)
	if left <= 0 {
		return m.verdictFor(storage.Refuse(cause))
	}
	if waiting.Reason != unknownReason {
		m.log().Warn("a message waits for a build that can handle it", "error", cause, "wait", left)
		m.lastFailure = &envelope.Failure{Error: envelope.ErrorText(cause)}
		m.tellObservers(ctx, Waiting, *m.lastFailure)
	}
	longest := 30 * time.Second
	if !m.Backend.HasStore() {
		longest = time.Second // only many tries can find the one process that knows the type
	}
	return m.verdictFor(&Wait{Reason: unknownReason, Cause: cause, Shortest: min(time.Second, left), Longest: min(longest, left)})
}

// passOnTo sends the message back if a live process has a route for it that fits. A
// list of processes that has none is read again if it is older than maxAge.
func (m *message) passOnTo(ctx context.Context, maxAge time.Duration, fits func(route string) bool) (_ verdict, isDecided bool) {
	const trustFor = 10 * time.Second
	others := m.others.Load()
	if others == nil || others.Age() >= trustFor || others.Age() >= maxAge && !others.Handle(m.env.Type, fits) {
		var err error
		if others, err = catalog.LiveReaders(ctx, m.Backend, m.Service); err != nil {
			return m.verdictFor(err), true
		}
		m.others.Store(others)
	}
	if !others.Handle(m.env.Type, fits) {
		return verdict{}, false
	}
	return m.passOn(), true
}

// passOn leaves the message visible nearly all the time, so that even a process that
// seldom polls finds it. Should that one be busy or have died, the message rests for
// longer and longer between its runs of quick tries.
func (m *message) passOn() verdict {
	const (
		firstTries, laterTries = 100, 20
		// oneTry is how the envelope's sum of waits counts tries.
		oneTry = time.Millisecond
	)
	waiting := &m.env.Progress.Waiting
	*waiting = envelope.Waiting{Reason: passedOnReason, Total: waiting.For(passedOnReason) + oneTry}
	tries := int(waiting.Total / oneTry)
	if tries == 1 {
		m.log().Info("a message is left to another process of the service, which has a handler for it")
	}
	if m.slot == nil {
		return verdict{outcome: Waiting, delay: m.Backend.Jitter(time.Second)} // no loop slows down for it
	}
	m.slot.PassOn()
	if late := tries - firstTries; late >= 0 && late%laterTries == 0 {
		return verdict{outcome: Waiting, delay: m.Backend.Backoff(time.Second, 30*time.Second).Pause(1 + late/laterTries)}
	}
	return verdict{outcome: Waiting}
}

func (m *message) unknownError() error {
	switch e := m.env; {
	case !bodies.KnowsEncoding(e):
		return fmt.Errorf("the body has the encoding %.40q, which this build does not know: upgrade Sagabus", e.Encoding)
	case e.Only != "":
		return fmt.Errorf("%s has no handler %.200q for the type %.200q: bring it back, or add handlers.Alias if the type was renamed", m.Service, e.Only, e.Type)
	default:
		return fmt.Errorf("%s has no handler for the type %.200q: register one, or add handlers.Alias if the type was renamed", m.Service, e.Type)
	}
}

func (m *message) declinedError() error {
	return fmt.Errorf("%s takes %s only as a saga's own reply or timeout, and this is none: answer with Reply, or give the saga a step with saga.On",
		m.Service, m.env.Type)
}
