package worker

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// How many messages of one allowance may wait in the processes. In a host they take
// places of the host's own.
const readyInLoop, readyInHost = 256, 4

// slotPatience is how long a message keeps its tickets while it has no slot. Another
// process could use them, and so could a direct call from a handler that holds a slot.
const slotPatience = 3 * time.Second

var errTicketUsed = &Wait{Reason: "limit", Cause: errors.New("the handler must wait for its limit again"), Shortest: 20 * time.Millisecond, Longest: time.Second}

// RouteLimit is a limit that a route is under.
type RouteLimit struct {
	limits.Limit
	// KeyType is the message type that Key takes, or nil if all messages share one allowance.
	KeyType reflect.Type
	Key     func(e *envelope.Envelope, body []byte) (string, error)
}

// LimitBy returns a limit with one allowance for each key of the decoded message.
func LimitBy[M any](l limits.Limit, decode func(*envelope.Envelope, []byte) (M, error), key func(M) string) RouteLimit {
	keyed := RouteLimit{Limit: l, KeyType: reflect.TypeFor[M]()}
	if key != nil {
		keyed.Key = func(e *envelope.Envelope, body []byte) (string, error) {
			msg, err := decode(e, body)
			if err != nil {
				return "", err
			}
			return key(msg), nil
		}
	}
	return keyed
}

// pass is what an attempt has of its route's limits.
type pass struct {
	tickets []*limits.Ticket
	// keyErr is why there are none. It becomes the attempt's error when its code would run.
	keyErr error
	// keeps holds the permits to the attempt's end.
	keeps bool
}

// heldBack says in which line a message must wait.
type heldBack struct {
	allowance limits.Allowance
	due       time.Time
}

// runAdmitted is runRoute behind the route's limits. Each route has its own gate, so that
// one which must wait does not hold up the message's other handlers. After
// limits.ErrFull, the message is held back.
func (m *message) runAdmitted(ctx context.Context, route *Route, body *openBody, h envelope.Handler, isLast bool) (err error) {
	if m.pass = (pass{}); len(route.Limits) > 0 && m.mode == Run && (route.IsFor == nil || route.IsFor(m.env)) {
		if err := m.finishCommitted(ctx, route, body, h); !errors.Is(err, ErrNotRun) {
			return err
		}
		defer func() {
			for _, t := range m.pass.tickets {
				t.Release()
			}
		}()
		if err := m.takeTickets(ctx, route, body, h); err != nil {
			return err
		}
	}
	if err := m.reopen(ctx, body); err != nil {
		return err
	}
	return m.runRoute(ctx, route, body.in, h, isLast)
}

// finishCommitted keeps a message out of the line if an earlier delivery has committed its
// work. Its sends would wait there too. It returns ErrNotRun if the code still has to run.
func (m *message) finishCommitted(ctx context.Context, route *Route, body *openBody, h envelope.Handler) error {
	p := m.env.Progress
	hasBegun := !h.Due.IsZero() || p.Deaths > 0 || p.Suspect || p.Retried
	isOld := time.Since(m.dueSince(h)) > m.Backend.Retention/2
	if !hasBegun && !isOld || *m.calledMark() != (envelope.Called{}) {
		return ErrNotRun
	}
	if err := m.reopen(ctx, body); err != nil {
		return err
	}
	m.mode = Recover
	defer func() { m.mode = Run }()
	return m.runRoute(ctx, route, body.in, h, false)
}

func (m *message) takeTickets(ctx context.Context, route *Route, body *openBody, h envelope.Handler) error {
	if err := m.reopen(ctx, body); err != nil {
		return err
	}
	allowances, err := m.allowances(ctx, route, body.in)
	if err != nil {
		m.pass.keyErr = err
		return nil
	}
	waiting, cancel := m.slot.UntilStopping(ctx)
	defer cancel()
	request := limits.Request{HasNoQueue: m.unqueued, Ready: m.canKeepReady(), BeforeWait: func() bool {
		if m.env.InBlob() && body.in.Body != nil {
			body.close()
		}
		return m.slot.AwaitLimit()
	}}
	called := m.calledMark()
	wasCalled := *called != envelope.Called{}
	for i, a := range allowances {
		// A message that has passed one limit waits in the process for the next, and joins no line.
		// The ticket that it holds meanwhile keeps others from piling up here.
		request.Call, request.HasWaited = "", i > 0 || wasCalled
		if called.Allowance == string(a) {
			request.Call, *called = called.Call, envelope.Called{}
		}
		t, err := m.Gate.Take(waiting, a, request)
		if errors.Is(err, limits.ErrFull) && m.held == nil {
			m.held = &heldBack{allowance: a, due: m.dueSince(h)}
			if !wasCalled {
				m.tellObservers(ctx, Waiting, envelope.Failure{Error: fmt.Sprintf("%s waits for the limit %q", route.Name, route.Limits[i].Name)})
			}
		}
		if err != nil {
			return err
		}
		m.pass.tickets = append(m.pass.tickets, t)
	}
	if m.slot.IsRunning() {
		return nil
	}
	ctx, giveUp := context.WithTimeoutCause(ctx, slotPatience, errTicketUsed)
	defer giveUp()
	return m.slot.Resume(ctx)
}

func (m *message) allowances(ctx context.Context, route *Route, in collect.Incoming) ([]limits.Allowance, error) {
	all := make([]limits.Allowance, len(route.Limits))
	for i, l := range route.Limits {
		if all[i] = l.Whole(); l.Key == nil {
			continue
		}
		if err := m.trial.enterUserCode(ctx); err != nil {
			return nil, err
		}
		var decodeErr error
		panicked := <-spawn(func() error {
			var key string
			key, decodeErr = l.Key(in.Envelope, in.Body)
			all[i] = l.For(key)
			return nil
		})
		if m.trial.leaveUserCode(ctx); panicked != nil {
			return nil, &Failure{Err: panicked}
		}
		if decodeErr != nil {
			return nil, decodeErr
		}
	}
	return all, nil
}

func (m *message) canKeepReady() int {
	if m.turn != nil {
		return m.turn.canKeepReady()
	}
	if isHosted(m.Delivery) {
		return readyInHost
	}
	if m.slot == nil {
		return 0
	}
	return readyInLoop
}

// calledMark says which call brought the message, or its session's notice, from a line.
func (m *message) calledMark() *envelope.Called {
	if m.turn != nil {
		return m.turn.calledMark()
	}
	return &m.env.Progress.Called
}

func (m *message) dueSince(h envelope.Handler) time.Time {
	due := m.dueTime()
	if h.Due.After(due) {
		due = h.Due
	}
	if now := time.Now(); due.IsZero() || due.After(now) {
		return now
	}
	return due
}

// passOnCall lets the next in line have the place of a message that took no ticket.
func (m *message) passOnCall(ctx context.Context) {
	if called := &m.env.Progress.Called; *called != (envelope.Called{}) && m.Gate != nil {
		m.Gate.Arrived(ctx, *called)
		*called = envelope.Called{}
	}
}

// joinLine moves a message that is held back from its queue to the line. One in a
// session stays at the head of that, and the session's notice waits in its place.
func (m *message) joinLine(ctx context.Context) error {
	if entry, isInSession := m.Lease.(*sessions.Entry); isInSession && m.turn != nil {
		m.turn.held = m.held
		entry.ExpectLongWait()
		return m.requeue(ctx, 0)
	}
	if errors.Is(context.Cause(ctx), transport.ErrLeaseLost) {
		return transport.ErrLeaseLost
	}
	m.slot.StepAside()
	m.recordRequeue(ctx, 0)
	m.env.Progress.Seen = 0 // it comes back as a new message
	ledger.NoteKeyUse(ctx, m.Backend, ledger.InQueue, m.Queue)
	storing, cancel := storage.CleanupContext(ctx)
	defer cancel()
	if err := m.Gate.Join(storing, m.held.allowance, m.env, m.held.due); err != nil {
		return m.requeue(ctx, m.delayFor(err, &m.env.Progress.Waiting))
	}
	return m.Lease.Ack(ctx)
}

func (m *message) isLimitNotice() bool {
	return m.env.Type == envelope.TypeLimitTurn && m.env.Source == m.Service && m.Gate != nil
}

func (m *message) watchLine(ctx context.Context) verdict {
	m.env.Failure = nil
	switch done, delay, err := m.Gate.Watch(ctx, m.env); {
	case err != nil:
		return m.verdictFor(err)
	case done:
		return verdict{outcome: Ignored}
	default:
		return verdict{outcome: Waiting, delay: delay}
	}
}

// KeepPermits makes the route's caps cover all of this attempt, and not only the user's code.
func (a *Attempt) KeepPermits() { a.pass.keeps = true }

// GuardLimited is [Attempt.Guard] for the code that the route's limits are about. That
// code calls [Attempt.NoteStart] as it begins. It never waits and makes no request.
func (a *Attempt) GuardLimited(ctx context.Context, code func(context.Context) error) error {
	switch {
	case len(a.Route.Limits) == 0:
		return a.Guard(ctx, code)
	case a.pass.keyErr != nil:
		return a.pass.keyErr
	case len(a.pass.tickets) == 0:
		return errTicketUsed
	}
	tickets, keeps := a.pass.tickets, a.pass.keeps
	for _, t := range tickets {
		held, cancel, ok := t.Use(ctx)
		defer cancel()
		if !ok {
			return errTicketUsed
		}
		ctx = held
	}
	return a.Guard(ctx, func(ctx context.Context) error {
		for _, t := range tickets {
			t.Enter()
			defer t.End(keeps)
		}
		return code(ctx)
	})
}

// NoteStart counts a start against the route's rates.
func (a *Attempt) NoteStart() {
	for _, t := range a.pass.tickets {
		t.Start()
	}
}
