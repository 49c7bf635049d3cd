package functions

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/transport"
)

const (
	// housekeeping names the timer function.
	housekeeping      = "sagabus-housekeeping"
	housekeepingLimit = time.Minute
	// peekLimit is as far as a Storage Queue lets anyone look without taking messages.
	peekLimit = 32
)

// keepHouse does the rounds of idle services. A busy service does its own, after a message.
func (a *app) keepHouse(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, housekeepingLimit)
	defer cancel()
	var errs []error
	for _, f := range a.functions {
		ready := f.container.Current()
		if ready == nil {
			continue
		}
		b, asked := ready.Worker.Backend, time.Now()
		if peeker, peeks := b.Transport.(transport.Peeker); peeks {
			waiting, err := peeker.Peek(ctx, b.Queue(ready.Worker.Queue), 1)
			if err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
				errs = append(errs, err)
			} else if len(waiting) == 0 && !ready.Worker.Pause.IsPaused(ctx) {
				ready.Housekeeper.RunOnce(ctx, asked)
			}
			errs = append(errs, f.preservePoison(ctx, ready.Worker, peeker))
		}
		ready.DoChores(ctx)
	}
	return errors.Join(errs...)
}

func expires(d transport.Delivery) bool { return !d.ExpiresAt.IsZero() }

// preservePoison keeps what the host has poisoned, which the queue would delete after 7 days.
func (f *function) preservePoison(ctx context.Context, w *worker.Worker, peeker transport.Peeker) error {
	queue := w.Backend.Queue(w.Queue) + names.PoisonSuffix
	if len(queue) > 63 {
		return nil // no queue can have this name
	}
	head, err := peeker.Peek(ctx, queue, peekLimit)
	if errors.Is(err, transport.ErrQueueNotFound) {
		return nil
	}
	// Only taking messages shows what lies behind a full page. Once a day is enough for that.
	mayHideMore := len(head) == peekLimit && time.Now().Unix() >= f.nextPoisonSearch.Load()
	if err != nil || !mayHideMore && !slices.ContainsFunc(head, expires) {
		return err
	}
	if err := removeExpiries(ctx, w.Backend.Transport, queue); err != nil {
		return err
	}
	f.nextPoisonSearch.Store(time.Now().Add(24 * time.Hour).Unix())
	return nil
}

// removeExpiries swaps each message that expires for a copy that does not.
func removeExpiries(ctx context.Context, t transport.Transport, queue string) error {
	receiver, err := t.Listen(ctx, queue, transport.ListenOptions{Lease: housekeepingLimit, Prefetch: peekLimit, MustExist: true})
	if err != nil {
		return err
	}
	defer receiver.Close()
	// The others stay hidden until the end, or they would be received again and again.
	var others []transport.Delivery
	defer func() {
		for _, d := range others {
			_ = d.Lease.Requeue(ctx, nil, 0) // its lease also ends by itself
		}
	}()
	for {
		batch, err := receiver.Receive(ctx, peekLimit, 0)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, d := range batch {
			if !expires(d) {
				others = append(others, d)
				continue
			}
			text := d.Body
			if d.Encoded != nil {
				text = d.Encoded
			}
			if err = t.Send(ctx, []transport.Message{{Queue: queue, Body: text, Verbatim: true}}); err == nil {
				err = d.Lease.Ack(ctx)
			}
			if err != nil {
				return err
			}
		}
	}
}
