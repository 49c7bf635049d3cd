package worker

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/transport"
)

// Host processes a message whose queue belongs to a host. The host counts every
// error as an attempt, so a message that must come again is sent anew.
func (w *Worker) Host(ctx context.Context, d transport.Delivery) error {
	d.Lease = hostLease{worker: w}
	if w.Pause.IsPaused(ctx) {
		return w.putOff(ctx, d)
	}
	return w.Process(ctx, d, nil)
}

type hostLease struct {
	worker *Worker
}

func isHosted(d transport.Delivery) bool {
	_, is := d.Lease.(hostLease)
	return is
}

func (hostLease) Renew(context.Context) (time.Time, error) { return time.Time{}, errors.ErrUnsupported }
func (hostLease) Ack(context.Context) error                { return nil }

func (l hostLease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if body == nil {
		return errors.New("the message is left to the host to deliver again")
	}
	b := l.worker.Backend
	return b.EnqueueOne(ctx, transport.Message{Queue: b.Queue(l.worker.Queue), Body: body, Delay: delay})
}

// expiringLease is on another program's message, which its queue will drop at
// some time. A wait must not run into that, so it sends a copy that never expires.
type expiringLease struct {
	transport.Lease
	worker *Worker
}

func (l expiringLease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if body == nil {
		return l.Lease.Requeue(ctx, nil, delay)
	}
	if err := (hostLease{l.worker}).Requeue(ctx, body, delay); err != nil {
		return err
	}
	return l.Ack(ctx)
}

// Invoke runs each route once for a message that is in no queue, and returns
// their errors.
func (w *Worker) Invoke(ctx context.Context, e *envelope.Envelope) error {
	m := &message{Worker: w, env: e, unqueued: true}
	routes := m.routes()
	if len(routes) == 0 {
		return m.unknownError()
	}
	var errs []error
	declined := 0
	for _, route := range routes {
		err := m.invokeRoute(ctx, route)
		if failure, isFailure := errors.AsType[*Failure](err); isFailure {
			err = failure.Err
		}
		if errors.Is(err, ErrNotMine) {
			declined++
		} else {
			errs = append(errs, err)
		}
	}
	if declined == len(routes) {
		return m.declinedError()
	}
	return errors.Join(errs...)
}

// invokeRoute waits for a lock or a limit in place, having no queue to wait in.
func (m *message) invokeRoute(ctx context.Context, route *Route) error {
	for {
		err := m.runAdmitted(ctx, route, &openBody{in: collect.Incoming{Envelope: m.env, Body: m.env.Data}}, envelope.Handler{}, false)
		if _, isFailure := errors.AsType[*Failure](err); isFailure || !errors.Is(err, ledger.ErrBusy) && !errors.Is(err, errTicketUsed) {
			return err
		}
		backoff.Sleep(ctx, m.Backend.Jitter(50*time.Millisecond))
	}
}
