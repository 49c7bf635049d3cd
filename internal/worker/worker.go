// Package worker takes one delivery from its bytes to its acknowledgement.
// Read worker.go, run.go and settle.go in that order.
package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sync/semaphore"

	"github.com/sagabus/sagabus/internal/bodies"
	"github.com/sagabus/sagabus/internal/collect"
	"github.com/sagabus/sagabus/internal/dispatch"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/foreign"
	"github.com/sagabus/sagabus/internal/lineup"
	"github.com/sagabus/sagabus/internal/names"
	"github.com/sagabus/sagabus/internal/receive"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/internal/topics"
	"github.com/sagabus/sagabus/transport"
)

// Settings are the choices of a container that shape the way of a message.
type Settings struct {
	Lease           time.Duration
	UnknownTypeWait time.Duration
	DefaultTTL      time.Duration
	PoisonExpired   bool
	DuplicateWindow time.Duration
	ForwardTo       string
	// BodyBudget bounds the bytes of claim-checked bodies in memory at once.
	BodyBudget int64
	Middleware []Middleware
	Observers  []Observer
	// OneMessagePerDelivery keeps a session's notice from running several entries,
	// for a consumer that can be offered only one.
	OneMessagePerDelivery bool
}

// Worker handles the messages of one service.
type Worker struct {
	Settings
	// Queue and PoisonQueue are names without the environment's prefix.
	Service, Queue, PoisonQueue string
	Backend                     *storage.Backend
	Sender                      *collect.Sender
	// Routes is keyed by wire name. Fallback takes the types that have none.
	Routes   map[string][]*Route
	Fallback []*Route
	// Plain is nil unless the service takes messages with no envelope.
	Plain *foreign.Plain
	// Budget counts BodyBudget.
	Budget   *semaphore.Weighted
	Counters Counters

	// suspects is this worker's party in Backend.Suspects.
	suspects lineup.Party
}

// Counters count what became of messages since the start.
type Counters struct {
	Handled, Failures, Poisoned, Expired, Duplicates, Late atomic.Int64
}

// message is a delivery on its way through a worker.
type message struct {
	*Worker
	transport.Delivery
	env  *envelope.Envelope
	turn *receive.Turn

	// unexplained counts the earlier deliveries that were never settled.
	unexplained int
	mode        Mode
	// notRun is why the mode is not Run.
	notRun          error
	alone, unqueued bool
	// isUnreadable means that env is only a wrapping, which a requeue leaves off.
	isUnreadable bool
	// needsID means that the id of a plain message is not yet in its queue.
	needsID bool
	logger  *slog.Logger
}

// Process handles a delivery and settles it. It returns an error only if the
// message will come again because it could not be settled.
func (w *Worker) Process(ctx context.Context, d transport.Delivery, turn *receive.Turn) error {
	// A message with an id goes back in place, and so would keep its expiry.
	if _, isHosted := d.Lease.(hostLease); !isHosted && d.ID != "" && !d.ExpiresAt.IsZero() {
		d.Lease = expiringLease{d.Lease, w}
	}
	m := &message{Worker: w, Delivery: d, turn: turn, logger: collect.LoggerIn(ctx, w.Sender.Logger)}
	err := m.settle(ctx, m.decide(ctx))
	if err != nil {
		m.log().Warn("a message could not be settled and may come again", "error", err)
	}
	return err
}

func (m *message) log() *slog.Logger {
	return collect.LoggerFor(cmp.Or(m.logger, m.Sender.Logger), m.env)
}

// decide does all the work on a message, and returns what is to become of it.
func (m *message) decide(ctx context.Context) verdict {
	if err := m.read(); err != nil && !m.readsPoison() {
		return m.verdictFor(storage.Refuse(err))
	}
	e := m.env
	if m.needsID {
		return verdict{fate: again} // so that every run sees the same id
	}
	if foreign.HasFile(e) && (len(m.routes()) > 0 || m.ForwardTo != "") {
		if err := m.adopt(ctx); err != nil && (!m.readsPoison() || !storage.IsRefusal(err)) {
			return m.verdictFor(err)
		}
	}
	if m.readsPoison() {
		return m.runWatched(ctx)
	}
	if e.Type == envelope.TypeUnreadable && e.Source == m.Service {
		return m.unwrap(ctx)
	}
	if e.Failure != nil {
		m.restart()
	}
	if early := time.Until(e.DueAt); early > 0 {
		return verdict{fate: again, delay: early}
	}
	if e.Type == envelope.TypeSessionTurn {
		return m.drainSession(ctx)
	}
	if e.Cancellable {
		isCancelled, err := dispatch.Arrive(ctx, m.Backend, m.Service, e)
		if err != nil {
			return m.verdictFor(err)
		}
		if isCancelled {
			return verdict{fate: dropped}
		}
		e.Cancellable = false
	}
	if m.ForwardTo != "" {
		return m.forward(ctx)
	}
	if m.isExpired() {
		m.mode, m.notRun = Discard, errExpired
		if m.PoisonExpired {
			m.mode = Recover
		}
	}
	return m.runWatched(ctx)
}

func (w *Worker) readsPoison() bool { return names.IsPoison(w.Service) }

// read parses the delivery. Bytes that are no envelope get one around them.
func (m *message) read() (err error) {
	if m.env, err = m.parse(); err != nil {
		m.env, m.isUnreadable = m.unreadable(), !m.readsPoison()
	}
	if m.DeadLettered != "" && m.env.Failure == nil {
		m.env.Failure = &envelope.Failure{Error: m.DeadLettered, Time: m.EnqueuedAt}
	}
	if _, isHosted := m.Lease.(hostLease); isHosted {
		m.Count += m.env.Progress.Seen // a host counts each requeued copy from one
	}
	m.unexplained = max(m.Count-m.env.Progress.Seen-1, 0)
	return err
}

func (m *message) unreadable() *envelope.Envelope {
	e := &envelope.Envelope{Data: m.Body, Binary: true}
	e.ID, e.Source, e.Type, e.Time = m.Backend.NewID(), m.Service, envelope.TypeUnreadable, time.Now().UTC()
	return e
}

// unwrap retries bytes that were unreadable and are back from the poison queue.
// A newer build may know their format.
func (m *message) unwrap(ctx context.Context) verdict {
	_, body, err := bodies.Open(ctx, m.Backend, m.env)
	if err == nil {
		err = m.Backend.Enqueue(ctx, []transport.Message{{Queue: m.Backend.Queue(m.Queue), Body: body}})[0]
	}
	if err != nil && !errors.Is(err, bodies.ErrConsumed) {
		return m.verdictFor(err)
	}
	return verdict{fate: dropped}
}

// restart gives a message that was moved back from the poison queue fresh
// attempts, with the handlers that have not yet succeeded.
func (m *message) restart() {
	e := m.env
	e.Progress, e.ExpiresAt = envelope.Progress{Handlers: map[string]envelope.Handler{}}, time.Time{}
	if e.Failure.Service == m.Service {
		for _, name := range e.Failure.Done {
			e.Progress.Handlers[name] = envelope.Handler{Done: true}
		}
	}
	if !e.Time.IsZero() && time.Since(m.dueTime()) > m.Backend.Retention {
		m.log().Warn("a retried message is older than the retention period, so a saga cannot tell whether it has handled it before")
	}
	e.Failure, e.Progress.Retried = nil, true
}

func (m *message) dueTime() time.Time {
	for _, t := range []time.Time{m.env.DueAt, m.env.Time} {
		if !t.IsZero() {
			return t
		}
	}
	return m.EnqueuedAt
}

var errExpired = errors.New("the message expired before it was handled")

// isExpired spares a saga's own replies, timeouts and undo messages the
// service's default, since the saga would hang without them.
func (m *message) isExpired() bool {
	e := m.env
	if !e.ExpiresAt.IsZero() {
		return !time.Now().Before(e.ExpiresAt)
	}
	isSpared := e.To != envelope.Address{} || e.Receipt == envelope.ReceiptAlways || e.Progress.Retried || e.Round > 0
	return m.DefaultTTL > 0 && !isSpared && !m.dueTime().IsZero() && time.Since(m.dueTime()) >= m.DefaultTTL
}

// forward hands the message on with its blob. It is no longer an event, since the
// next service has no subscription to say whether it wants it.
func (m *message) forward(ctx context.Context) verdict {
	e := *m.env
	e.Progress, e.Topic = envelope.Progress{}, ""
	err := collect.NoteForward(&e, m.Service, m.ForwardTo)
	if err == nil {
		err = dispatch.To(ctx, m.Backend, m.ForwardTo, &e)
	}
	if err != nil {
		return m.verdictFor(err)
	}
	return verdict{fate: handedOn}
}

// routes returns those that the message is for.
func (m *message) routes() []*Route {
	routes := m.Routes[m.env.Type]
	if len(routes) == 0 {
		routes = m.Fallback
	}
	if only := m.env.Only; only != "" && !m.readsPoison() {
		routes = slices.DeleteFunc(slices.Clone(routes), func(r *Route) bool { return r.Name != only })
	}
	if !bodies.KnowsEncoding(m.env) {
		return nil
	}
	return routes
}

const unknownReason = "unknown"

// unknown deals with a message that this build has no route for. A newer build
// may be rolling out, so it waits for a while.
func (m *message) unknown(ctx context.Context) verdict {
	e := m.env
	if e.Topic != "" && m.Backend.HasStore() && !m.readsPoison() {
		subscriptions, err := topics.Of(ctx, m.Backend, e.Topic)
		if err != nil {
			return m.verdictFor(err)
		}
		if !slices.ContainsFunc(subscriptions, func(s topics.Subscription) bool { return s.Service == m.Service && s.Wants(e.Type) }) {
			return verdict{fate: dropped}
		}
	}
	cause := m.unknownError()
	if left := m.UnknownTypeWait - e.Progress.Waiting.For(unknownReason); left > 0 {
		if e.Progress.Waiting.Reason != unknownReason {
			m.log().Warn("a message waits for a build that can handle it", "error", cause, "wait", left)
		}
		return m.verdictFor(&Wait{Reason: unknownReason, Cause: cause, Shortest: min(time.Second, left), Longest: min(30*time.Second, left)})
	}
	return m.verdictFor(storage.Refuse(cause))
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
