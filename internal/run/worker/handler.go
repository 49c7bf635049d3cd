package worker

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Handler returns the Run of a route for a handler that is no saga step.
func Handler[M any](handle func(context.Context, *bus.Bus, M) error) func(context.Context, *Attempt) error {
	return handlerRoute(func(ctx context.Context, a *Attempt) ([]collect.Send, error) {
		msg, err := Decode[M](a.In.Envelope, a.In.Body)
		if err != nil {
			return nil, err
		}
		sends, _, err := a.Call(ctx, a.Collector(), msg, func(ctx context.Context, b *bus.Bus) error { return handle(ctx, b, msg) })
		return sends, err
	})
}

// handlerCall runs a handler that has no transaction, and returns its sends.
type handlerCall func(context.Context, *Attempt) ([]collect.Send, error)

// handlerRoute adds duplicate detection to a call, if the service has that.
func handlerRoute(call handlerCall) func(context.Context, *Attempt) error {
	return func(ctx context.Context, a *Attempt) error {
		if a.DuplicateWindow <= 0 {
			_, err := a.callAndSend(ctx, call)
			return err
		}
		window, err := outbox.LoadWindow(ctx, a.Backend, a.Service, a.Route.Name, a.In.Envelope)
		if err != nil {
			return err
		}
		if window.Handled != nil {
			a.NoteDuplicate()
			return a.Replay(ctx, window.Handled)
		}
		err = window.Run(ctx, a.DuplicateWindow, a.LeaseTime, func(ctx context.Context) (*outbox.Record, error) { return a.callAndSend(ctx, call) })
		if _, isFailure := errors.AsType[*Failure](err); !isFailure && errors.Is(err, ledger.ErrBusy) {
			return Busy()
		}
		return err
	}
}

func (a *Attempt) callAndSend(ctx context.Context, call handlerCall) (record *outbox.Record, err error) {
	switch kept, keptErr := a.entry.Kept(ctx, a.Route.Name); {
	case keptErr != nil:
		err = keptErr
	case kept != nil:
		record, err = outbox.Decode(kept)
	case a.Mode != Run:
		err = ErrNotRun
	default:
		record, err = a.callAndKeep(ctx, call)
	}
	if err != nil {
		return nil, err
	}
	return record, a.Replay(ctx, record)
}

// callAndKeep stores the record if the message is in a session and has sends. That
// fails for a worker that was frozen past its lease, whose sends would be out of order.
func (a *Attempt) callAndKeep(ctx context.Context, call handlerCall) (*outbox.Record, error) {
	if err := a.NoteUserCode(ctx); err != nil {
		return nil, err
	}
	sends, err := call(ctx, a)
	if err = cmp.Or(a.entry.Err(), err); err != nil {
		return nil, err
	}
	a.StepAside()
	record := &outbox.Record{Sends: sends}
	if a.entry == nil || !record.HasWork() {
		return record, nil
	}
	encoded, err := record.Encode()
	if err != nil {
		return nil, err
	}
	return record, a.entry.Keep(ctx, a.Route.Name, encoded)
}

// NoteDuplicate says that an earlier delivery has done the route's work.
func (a *Attempt) NoteDuplicate() {
	a.Counters.Duplicates.Add(1)
	a.Report.IsDuplicate = true
}

var errIDExpired = errors.New("a message with this source and id has expired, and this one counts as its copy: send it with a new id")

// Replay finishes the route's work from its record, whichever delivery made that:
// the sends leave, and the message learns whether it still owes a receipt.
func (a *Attempt) Replay(ctx context.Context, r *outbox.Record) error {
	if a.IsOfAnotherPart(r) {
		return nil
	}
	if r.Discarded && a.Mode == Run {
		return storage.Refuse(errIDExpired)
	} else if r.Discarded {
		return ErrNotRun
	}
	r.NoteOwed(a.In.Envelope)
	if a.Report.Sends, a.handedOn, a.dues = r.Sends, r.HandedOn, r.Dues; r.Sent != nil {
		a.Report.Sends = r.Sent
	}
	err := r.Replay(ctx, a.Backend, a.Service)
	a.Report.SendErrors = r.SendErrors
	return err
}

// WillReplay reports whether an error of [Attempt.Replay] leaves the sends to a later delivery.
func WillReplay(err error) bool {
	return err != nil && !errors.Is(err, ErrNotRun) && !storage.IsRefusal(err)
}

// Busy is the wait for a lock that another worker holds.
func Busy() *Wait {
	return &Wait{Reason: "lock", Cause: ledger.ErrBusy, Shortest: 500 * time.Millisecond, Longest: 4 * time.Second}
}
