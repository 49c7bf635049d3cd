package workqueue

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"math"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/transport"
)

// maxHeld is no real limit: how many messages it holds is up to the consumer.
const maxHeld = 1 << 24

// consumer is one for loop over a pull queue. It is a service whose one handler
// passes the message to that loop and waits for its Ack or Nack, which brings delays,
// expiry, large bodies, retries and poison along.
type consumer[T any] struct {
	queue  *PullQueue[T]
	worker *worker.Worker
	loop   *receive.Loop

	// Each value in demand is followed by one in answers.
	demand  chan time.Time
	answers chan answer[T]
	// held counts the messages that were offered and are not yet settled.
	held atomic.Int64

	running context.Context
	stop    context.CancelFunc
	done    chan struct{}
}

// answer is empty for a delivery that was settled without the consumer, such as one
// that is not due or not readable.
type answer[T any] struct {
	message *Message[T]
	isIdle  bool
	err     error
}

func (q *PullQueue[T]) consume(ctx context.Context) (*consumer[T], error) {
	q.starting.Lock()
	defer q.starting.Unlock()
	if q.closed.Err() != nil {
		return nil, errClosed
	}
	ready, err := q.prepare(ctx)
	if err != nil {
		return nil, err
	}
	w := ready.Worker
	c := &consumer[T]{queue: q, worker: w, demand: make(chan time.Time, 1), answers: make(chan answer[T]), done: make(chan struct{})}
	c.running, c.stop = context.WithCancel(q.closed)
	config := receive.Config{
		Backend: w.Backend, Queue: w.Queue, Logger: w.Backend.Logger, Lease: q.LeaseTime, MaxPoll: q.MaxPoll,
		Concurrency: maxHeld, Prefetch: q.Concurrency, Process: c.process, Pause: w.Pause,
		Demand: c.demand, Idle: func(err error) { c.answer(answer[T]{isIdle: true, err: err}) },
	}
	if !w.Bare {
		config.Unstarted = w.MarkUnstarted
	}
	if c.loop, err = receive.Start(ctx, config); err != nil {
		c.stop()
		return nil, err
	}
	catalog.NoteRead(ctx, w.Backend, w.Queue)
	q.goroutines.Go(func() {
		defer close(c.done)
		ready.Housekeeper.Run(c.running, c.loop.CaughtUp)
		<-c.running.Done()
		_ = c.loop.Stop(context.WithoutCancel(ctx)) // it fails only when its context ends
	})
	return c, nil
}

func (q *PullQueue[T]) prepare(ctx context.Context) (*service.Ready, error) {
	b, name, err := q.open(ctx)
	if err != nil {
		return nil, err
	}
	if q.PoisonQueue == name {
		return nil, errors.New("workqueue.WithDeadLetterQueue names the queue itself: name another")
	}
	c := q.container(b, func(ctx context.Context, a *worker.Attempt) error {
		return ctx.Value(deliveryKey{}).(*delivery[T]).offer(ctx, a)
	})
	c.Config.BodyBudget, c.Config.OneMessagePerDelivery = math.MaxInt64, true
	if q.format == enveloped {
		return c.Prepare(ctx, c.Config)
	}
	// A bare queue may have any name, so its rows in the store go under another.
	c.Name = "bare-" + envelope.Derive(name)[:8]
	c.Config.Bare, c.Config.Logger = true, b.Logger.With("queue", name)
	ready, err := c.Prepare(ctx, c.Config)
	if err == nil {
		ready.Worker.Queue, ready.Worker.PoisonQueue = name, cmp.Or(q.PoisonQueue, name+names.PoisonSuffix)
		ready.Worker.Pause = catalog.WatchPause(ready.Worker.Backend, names.Fold(name))
	}
	return ready, err
}

func (c *consumer[T]) run(ctx context.Context, yield func(*Message[T], error) bool) error {
	var deadline time.Time
	for ctx.Err() == nil {
		if c.queue.idle > 0 && deadline.IsZero() {
			deadline = time.Now().Add(c.queue.idle)
		}
		c.demand <- deadline
		select {
		case <-ctx.Done():
		case a := <-c.answers:
			if a.isIdle {
				return a.err
			}
			// If the removal fails the message may come again, so this is not its turn.
			if a.message == nil || c.queue.receiveAndDelete && a.message.Ack() != nil {
				continue
			}
			if !yield(a.message, nil) {
				return nil
			}
			deadline = time.Time{}
		}
	}
	return nil
}

// answer reports false if the for loop has ended.
func (c *consumer[T]) answer(a answer[T]) bool {
	select {
	case c.answers <- a:
		return true
	case <-c.running.Done():
		return false
	}
}

// leave returns once all is given back that the consumer does not hold. The receiver
// stays open for the rest, since closing it would end their leases.
func (c *consumer[T]) leave() {
	c.stop()
	if c.loop.StopReceiving(); c.held.Load() == 0 {
		<-c.done
	}
}

// delivery is on its way from the receive loop, through the worker, to the for loop.
type delivery[T any] struct {
	transport.Delivery
	consumer *consumer[T]
	claim    claim
	// outliveLoop keeps the end of the for loop from cancelling the delivery.
	outliveLoop func() bool
	isOffered   bool
}

type deliveryKey struct{}

func (c *consumer[T]) process(ctx context.Context, received transport.Delivery, _ *receive.Slot) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	d := &delivery[T]{Delivery: received, consumer: c, outliveLoop: context.AfterFunc(c.running, cancel)}
	defer d.outliveLoop()
	if !c.worker.Bare && !c.worker.Backend.HasStore() {
		// A loop that ends early raises the count of what the broker had pushed to it.
		// With no store to note what really ran, that would pass for crashes.
		received.Count = 1
	}
	if d.claim.err = context.Cause(ctx); d.claim.err == nil {
		// With no slot the message never waits for others, which the consumer may be
		// holding until it has this one.
		d.claim.err = c.worker.Process(context.WithValue(ctx, deliveryKey{}, d), received, nil)
	}
	if !d.isOffered {
		c.answer(answer[T]{})
		return
	}
	c.held.Add(-1)
	close(d.claim.done)
}

// offer shows the message to the for loop, and returns nil for an Ack, a
// *worker.Failure for a Nack, or the reason why there is neither.
func (d *delivery[T]) offer(ctx context.Context, a *worker.Attempt) (err error) {
	if a.Mode != worker.Run {
		return worker.ErrNotRun
	}
	if d.isOffered {
		return receive.ErrStopping // a session's next message waits for a delivery of its own
	}
	if err := a.NoteUserCode(ctx); err != nil {
		return err
	}
	c, m := d.consumer, &Message[T]{Attempt: a.In.Attempt, Deliveries: d.Count, claim: &d.claim}
	if e := a.In.Envelope; a.Bare {
		m.Body, err = c.queue.readBare(d.Delivery)
	} else {
		m.ID, m.Headers = e.ID, maps.Clone(e.Headers)
		m.Body, err = readEnvelope[T](e, a.In.Body)
	}
	if err != nil {
		return err
	}
	d.isOffered, d.claim.verdict, d.claim.done = true, make(chan error), make(chan struct{})
	if c.held.Add(1); !d.outliveLoop() || !c.answer(answer[T]{message: m}) {
		return receive.ErrStopping
	}
	select {
	case verdict := <-d.claim.verdict:
		return verdict
	case <-ctx.Done():
		return context.Cause(ctx)
	case <-c.queue.closed.Done():
		return receive.ErrStopping
	}
}
