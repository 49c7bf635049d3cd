package rabbitmq

import (
	"cmp"
	"context"
	"math"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

type receiver struct {
	broker  *broker
	queue   string
	options transport.ListenOptions
	session *reopener[*session]
	closing sync.Once
}

func (b *broker) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	o.Lease = cmp.Or(max(o.Lease, 0), 30*time.Second)
	o.Prefetch = min(max(o.Prefetch, b.config.prefetch, 1), math.MaxUint16)
	r := &receiver{broker: b, queue: queue, options: o}
	r.session = newReopener(r.openSession)
	if _, err := r.session.get(ctx); err != nil {
		return nil, queueError(queue, err)
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.receivers[r] = struct{}{}
	return r, nil
}

func (r *receiver) openSession(ctx context.Context) (*session, error) {
	if err := r.broker.ensure(ctx, r.queue, r.options.MustExist, r.options.Temporary); err != nil {
		return nil, err
	}
	if o := r.options; !o.MustExist && r.broker.config.queueArguments(r.queue, o.Temporary)[deadLetterArgument] != nil {
		// If this fails, the broker holds its dead letters until the poison queue exists.
		_ = r.broker.ensure(ctx, r.queue+poisonSuffix, false, 0)
	}
	conn, err := r.broker.consuming.get(ctx)
	if err != nil {
		return nil, err
	}
	version, _ := conn.Properties["version"].(string)
	s := &session{receiver: r, mayStall: strings.HasPrefix(version, "3."), active: time.Now(), pace: pace{sampleStart: time.Now()}, changed: make(chan struct{}, 1)}
	_, err = conn.openChannel(ctx, func(ch *amqp.Channel) error {
		s.Channel, s.closes = ch, ch.NotifyClose(make(chan *amqp.Error, 1))
		s.settler = newSettler(ch, r.options.Prefetch)
		return s.addConsumer(r.options.Prefetch)
	})
	if err != nil {
		return nil, err
	}
	return s, nil
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	s, err := r.session.get(ctx)
	if err != nil {
		return nil, queueError(r.queue, err)
	}
	var timeout <-chan time.Time
	for {
		if s.IsClosed() {
			return nil, queueError(r.queue, s.whyClosed())
		}
		if err := s.fitWindow(ctx, limit); err != nil {
			return nil, queueError(r.queue, err)
		}
		if deliveries := s.take(limit); len(deliveries) > 0 {
			return deliveries, nil
		}
		if old := s; old.retireIfIdle() {
			s, err = r.session.get(ctx) // first, or an auto-delete queue would go
			old.end(ctx)
			if err != nil {
				return nil, queueError(r.queue, err)
			}
		}
		if timeout == nil {
			timeout = time.After(wait)
		}
		select {
		case <-s.changed:
		case <-time.After(idleLimit):
		case <-timeout:
			return nil, nil
		case <-r.session.life.Done():
			return nil, errClosed
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

func (r *receiver) Close() error {
	r.closing.Do(func() {
		if s := r.session.stop(); s != nil {
			s.end(context.Background())
		}
		r.broker.mu.Lock()
		defer r.broker.mu.Unlock()
		delete(r.broker.receivers, r)
	})
	return nil
}
