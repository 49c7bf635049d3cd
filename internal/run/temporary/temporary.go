// Package temporary deletes temporary queues whose owners are gone. An owner
// keeps a row in the store fresh, and anyone may clear up after a stale one.
package temporary

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/send/sessions"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Queue is the payload of an owner's row.
type Queue struct {
	Name   string    `json:"name"`
	Topics []string  `json:"topics,omitempty"`
	Until  time.Time `json:"until"`
}

func registry(b *storage.Backend) ledger.Shard { return ledger.All(b, "~temporary")[0] }

// Keep registers a queue before it is created, and keeps it registered until
// release is called, which deletes it. With no store, only a server that expires
// queues by itself clears up after a crash.
func Keep(ctx context.Context, b *storage.Backend, q Queue) (release func(context.Context) error, err error) {
	if err := q.register(ctx, b); err != nil {
		return nil, err
	}
	alive, stop := context.WithCancel(context.WithoutCancel(ctx))
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		for backoff.Sleep(alive, b.TemporaryIdle/3) {
			if err := q.register(alive, b); err != nil && alive.Err() == nil {
				b.Logger.Warn("a temporary queue could not be kept alive", "queue", q.Name, "error", err)
			}
		}
	}()
	return func(ctx context.Context) error {
		stop()
		<-stopped
		return q.remove(ctx, b)
	}, nil
}

func (q Queue) register(ctx context.Context, b *storage.Backend) error {
	if !b.HasStore() {
		return nil
	}
	q.Until = time.Now().Add(b.TemporaryIdle).UTC()
	payload, _ := json.Marshal(q) // strings and a near time cannot fail
	_, err := registry(b).Write(ctx, ledger.Record{Key: ledger.Key(ledger.Temporary, q.Name), Payload: payload}.Overwrite())
	return err
}

// Sweep deletes the queues whose owners have gone quiet.
func Sweep(ctx context.Context, b *storage.Backend) error {
	if !b.HasStore() {
		return nil
	}
	from, to := ledger.Under(ledger.Temporary)
	return registry(b).Pages(ctx, from, to, func(page []ledger.Record) error {
		var errs []error
		for _, record := range page {
			var q Queue
			err := record.Decode(&q)
			if err == nil && time.Now().After(q.Until) {
				err = q.remove(ctx, b)
			}
			errs = append(errs, err)
		}
		return errors.Join(errs...)
	})
}

// remove deletes the row last, so that an interrupted removal is taken up again.
func (q Queue) remove(ctx context.Context, b *storage.Backend) error {
	for _, topic := range q.Topics {
		if err := topics.Unsubscribe(ctx, b, topic, q.Name); err != nil {
			return err
		}
	}
	if err := q.discardBlobs(ctx, b); err != nil && !errors.Is(err, transport.ErrQueueNotFound) {
		return err
	}
	if err := b.Transport.Delete(ctx, b.Queue(q.Name)); err != nil || !b.HasStore() {
		return err
	}
	if err := limits.Erase(ctx, b, q.Name); err != nil {
		return err
	}
	for _, shard := range ledger.All(b, q.Name) {
		if err := sessions.Erase(ctx, shard); err != nil {
			return err
		}
	}
	return registry(b).Remove(ctx, ledger.Key(ledger.Temporary, q.Name))
}

// discardBlobs deletes the bodies of the messages that nobody will read.
func (q Queue) discardBlobs(ctx context.Context, b *storage.Backend) error {
	if !b.HasBlobs() {
		return nil
	}
	receiver, err := b.Transport.Listen(ctx, b.Queue(q.Name), transport.ListenOptions{Lease: time.Minute, Prefetch: 32, MustExist: true})
	if err != nil {
		return err
	}
	defer receiver.Close()
	for {
		batch, err := receiver.Receive(ctx, 32, 100*time.Millisecond)
		if err != nil || len(batch) == 0 {
			return err
		}
		for _, d := range batch {
			if e, err := envelope.Parse(d.Body); err == nil {
				bodies.Discard(ctx, b, e)
			}
			if err := d.Lease.Ack(ctx); err != nil {
				return err
			}
		}
	}
}
