// Package worker takes one delivery from its bytes to its acknowledgement.
// Read worker.go, run.go and settle.go in that order. guard.go and stuck.go deal with
// code that misbehaves, suspect.go and trial.go with messages that crash the process,
// and unknown.go with those that are for another build.
package worker

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Settings are the choices of a container that shape the way of a message.
type Settings struct {
	LeaseTime       time.Duration
	UnknownTypeWait time.Duration
	DefaultTTL      time.Duration
	PoisonExpired   bool
	DuplicateWindow time.Duration
	ForwardTo       string
	// BodyBudget bounds the bytes that claim-checked bodies add to the heap.
	BodyBudget int64
	Middleware []Middleware
	Observers  []Observer
	Listeners  []Listener
	// OneMessagePerDelivery keeps a session's notice from running several entries,
	// for a consumer that can be offered only one.
	OneMessagePerDelivery bool
	// Bare means that the queue holds no envelopes, and that there is one route.
	Bare bool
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
	Plain    *foreign.Plain
	Budget   *MemoryBudget
	Counters Counters
	Gate     *limits.Gate
	// Failures is nil where no record of failures is kept.
	Failures *failures.Writer
	// Pause is nil for a service that cannot be paused.
	Pause   *catalog.PauseWatch
	Awaited receive.Awaited

	running runningCode
	stuck   stuckHandlers
	// others is the latest list of the service's live processes.
	others atomic.Pointer[catalog.Readers]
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
	slot *receive.Slot

	// unexplained counts the earlier deliveries that were never settled.
	unexplained int
	mode        Mode
	// notRun is why the mode is not Run.
	notRun   error
	unqueued bool
	// trial is nil unless the message is suspected of crashing its process.
	trial *trial
	// isUnreadable means that env is only a wrapping, which a requeue leaves off.
	isUnreadable bool
	// turn is the session's notice that this message is run for, or nil.
	turn *message
	// pass is for the running route, and held is set once a limit has held one back.
	pass pass
	held *heldBack
	// needsID means that the id of a plain message is not yet in its queue.
	needsID bool
	// instance is the saga instance that the latest attempt found, if any.
	instance string
	// lastFailure is the latest failure in this delivery.
	lastFailure     *envelope.Failure
	hasPoisonRecord bool
	logger          *slog.Logger
}

// Process handles a delivery and settles it. It returns an error only if the
// message will come again because it could not be settled.
func (w *Worker) Process(ctx context.Context, d transport.Delivery, slot *receive.Slot) error {
	return w.process(ctx, d, slot, nil)
}

func (w *Worker) process(ctx context.Context, d transport.Delivery, slot *receive.Slot, turn *message) error {
	// A message with an id goes back in place, and so would keep its expiry.
	if !isHosted(d) && d.ID != "" && !d.ExpiresAt.IsZero() {
		d.Lease = expiringLease{d.Lease, w}
	}
	m := &message{Worker: w, Delivery: d, slot: slot, turn: turn, logger: collect.LoggerIn(ctx, w.Sender.Logger)}
	v := m.decide(ctx)
	m.passOnCall(ctx)
	err := m.settle(ctx, v)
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
	if err := bodies.Arrived(ctx, m.Backend, m.Service, e); err != nil {
		return m.verdictFor(err)
	}
	if v, isDecided := m.unseal(); isDecided {
		return v
	}
	if m.needsID {
		return verdict{outcome: Waiting} // so that every run sees the same id
	}
	if foreign.HasFile(e) && (len(m.routes()) > 0 || m.ForwardTo != "") {
		if err := m.adopt(ctx); err != nil && (!m.readsPoison() || !storage.IsRefusal(err)) {
			return m.verdictFor(err)
		}
	}
	if m.isLimitNotice() {
		return m.watchLine(ctx)
	}
	if m.readsPoison() {
		return m.admit(ctx)
	}
	if e.Type == envelope.TypeUnreadable && e.Source == m.Service {
		return m.unwrap(ctx)
	}
	if e.Failure != nil {
		m.restart()
	}
	if early := time.Until(e.DueAt); early > 0 {
		return verdict{outcome: Waiting, delay: early}
	}
	if e.Type == envelope.TypeSessionTurn {
		return m.drainSession(ctx)
	}
	if e.Tick != "" {
		if v, isDecided := m.arriveAsTick(ctx); isDecided {
			return v
		}
	}
	if e.Cancellable {
		isCancelled, err := dispatch.Arrive(ctx, m.Backend, m.Service, e)
		if err != nil {
			return m.verdictFor(err)
		}
		if isCancelled {
			return verdict{outcome: Ignored}
		}
		e.Cancellable = false
	}
	if m.ForwardTo != "" {
		return m.forward(ctx)
	}
	if e.Progress.Purged {
		m.mode, m.notRun = Discard, errPurged
	} else if m.isExpired() {
		m.mode, m.notRun = Discard, errExpired
		if m.PoisonExpired {
			m.mode = Recover
		}
	}
	return m.admit(ctx)
}

// admit stands between a message that is ready to run and its attempts. Whatever may
// hold a message back without spending an attempt belongs here. A route's limits come
// last, in runAdmitted.
func (m *message) admit(ctx context.Context) verdict {
	m.noticeDelivery(ctx)
	routes := m.routes()
	if len(routes) == 0 || m.lacksSagaStep(routes) {
		if v, isDecided := m.findHandler(ctx, routes); isDecided {
			return v
		}
	}
	return m.runWatched(ctx, routes)
}

func (w *Worker) readsPoison() bool { return names.IsPoison(w.Service) }

// read parses the delivery. Bytes that are no envelope get one around them.
func (m *message) read() (err error) {
	if m.Bare {
		m.readBare()
		return nil
	}
	if m.env, err = m.parse(); err != nil {
		m.env, m.isUnreadable = m.unreadable(), !m.readsPoison()
	}
	if m.DeadLettered != "" && m.env.Failure == nil {
		m.env.Failure = &envelope.Failure{Error: m.DeadLettered, Time: m.EnqueuedAt}
	}
	if isHosted(m.Delivery) {
		m.Count += m.env.Progress.Seen // a host counts each requeued copy from one
	}
	m.unexplained = max(m.Count-m.env.Progress.Seen-1, 0)
	return err
}

// restart gives a message that was moved back from the poison queue fresh
// attempts, with the handlers that have not yet succeeded.
func (m *message) restart() {
	e := m.env
	e.Progress, e.ExpiresAt = envelope.Progress{Handlers: map[string]envelope.Handler{}}, time.Time{}
	if e.Failure.Service == m.Service {
		e.Progress.HandedOn = e.Failure.HandedOn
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
	isSpared := e.To != envelope.Address{} || e.Receipt == envelope.ReceiptAlways || e.Progress.Retried || e.Deferrals > 0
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
	return verdict{outcome: Forwarded}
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
