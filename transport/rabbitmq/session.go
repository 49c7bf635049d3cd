package rabbitmq

import (
	"context"
	"errors"
	"math"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

const (
	// extraConsumerStay keeps a window that has grown from shrinking at once.
	extraConsumerStay = time.Second
	idleLimit         = 10 * time.Second
)

// session is one channel of a receiver. Delivery tags mean nothing on another
// channel, so leases end with their session.
type session struct {
	*amqp.Channel
	settler  *settler
	receiver *receiver
	closes   chan *amqp.Error
	changed  chan struct{}
	// mayStall marks a broker whose consumers can stop without a sign; see retireIfIdle.
	mayStall bool
	retired  atomic.Bool

	// calls is held across a request, as a channel takes one at a time.
	calls sync.Mutex
	tags  int
	// resizing is held while the window follows the pace.
	resizing sync.Mutex

	mu            sync.Mutex
	consumers     []*consumer
	grown, active time.Time
	ahead         []*lease
	held          int // handed out and not settled
	hasSettled    bool
	pace          pace
}

// consumer is a share of the prefetch window. The broker fixes a consumer's
// prefetch when it starts, so the window grows by adding consumers.
type consumer struct {
	tag       string
	prefetch  int
	drained   chan struct{}
	held      int  // guarded by session.mu
	cancelled bool // likewise
}

func (s *session) addConsumer(prefetch int) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	if s.receiver.session.life.Err() != nil {
		return errClosed
	}
	s.tags++
	c := &consumer{tag: "sagabus-" + strconv.Itoa(s.tags), prefetch: prefetch, drained: make(chan struct{})}
	if err := s.Qos(prefetch, 0, false); err != nil {
		return err
	}
	deliveries, err := s.Consume(s.receiver.queue, c.tag, false, false, false, false, nil)
	if err != nil {
		return err
	}
	s.mu.Lock()
	s.consumers, s.grown = append(s.consumers, c), time.Now()
	s.mu.Unlock()
	go s.readAhead(c, deliveries)
	return nil
}

func (s *session) readAhead(c *consumer, deliveries <-chan amqp.Delivery) {
	defer s.signal()
	var refreshing sync.WaitGroup
	for d := range deliveries {
		if l := (&lease{session: s, consumer: c, message: d}); needsFreshCopy(&d) {
			refreshing.Go(func() { s.refresh(l) })
		} else {
			s.offer(l)
		}
	}
	refreshing.Wait()
	close(c.drained)
	s.mu.Lock()
	cancelled := c.cancelled
	s.mu.Unlock()
	if !cancelled {
		s.calls.Lock()
		defer s.calls.Unlock()
		_ = s.Close() // the queue is gone, or the channel already is
	}
}

// offer makes a message available to Receive.
func (s *session) offer(l *lease) {
	s.mu.Lock()
	s.ahead = append(s.ahead, l)
	s.mu.Unlock()
	s.signal()
}

func (s *session) signal() {
	select {
	case s.changed <- struct{}{}:
	default:
	}
}

// keepConsumers cancels all but the first n. Their deliveries stay valid.
func (s *session) keepConsumers(n int) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	s.mu.Lock()
	n = min(n, len(s.consumers))
	surplus := slices.Clone(s.consumers[n:])
	s.consumers = s.consumers[:n]
	for _, c := range surplus {
		c.cancelled = true
	}
	s.mu.Unlock()
	for _, c := range surplus {
		if err := s.Cancel(c.tag, false); err != nil {
			return err
		}
		<-c.drained
	}
	return nil
}

// fitWindow widens the window when the caller holds all of it and still asks
// for more, and narrows it again when the caller is back under its prefetch. It
// also deepens it for a quick caller; see pace.go.
func (s *session) fitWindow(ctx context.Context, limit int) error {
	prefetch := s.receiver.options.Prefetch
	s.mu.Lock()
	full := len(s.ahead) == 0 && !slices.ContainsFunc(s.consumers, func(c *consumer) bool { return c.held < c.prefetch })
	tooWide := len(s.consumers) > 1 && s.pace.depth == 0 && s.held < prefetch && time.Since(s.grown) > extraConsumerStay
	// Growing in proportion keeps the consumers few when a whole queue is held.
	step := min(max(limit, s.held/4, 1), math.MaxUint16)
	deeper := s.deepening()
	s.mu.Unlock()
	switch {
	case deeper > 0:
		return await(ctx, func() error { return s.deepen(deeper) }, nil)
	case full:
		return await(ctx, func() error { return s.addConsumer(step) }, nil)
	case tooWide:
		return await(ctx, func() error { return s.keepConsumers(1) }, nil)
	}
	return nil
}

func (s *session) take(limit int) []transport.Delivery {
	s.mu.Lock()
	defer s.mu.Unlock()
	deliveries := make([]transport.Delivery, min(max(limit, 0), len(s.ahead)))
	until := time.Now().Add(s.receiver.options.Lease)
	for i := range deliveries {
		l := s.ahead[i]
		s.ahead[i] = nil
		l.consumer.held++
		l.start(until)
		deliveries[i] = transport.Delivery{
			Body:         l.message.Body,
			Count:        deliveryCount(&l.message),
			EnqueuedAt:   l.message.Timestamp,
			Until:        until,
			DeadLettered: deadLetterReason(&l.message, s.receiver.queue),
			Lease:        l,
		}
	}
	s.ahead = s.ahead[len(deliveries):]
	if s.held += len(deliveries); len(deliveries) > 0 {
		s.active = time.Now()
	}
	return deliveries
}

func (s *session) whyClosed() error {
	select {
	case reason := <-s.closes:
		if reason != nil {
			return reason
		}
	default:
	}
	return errors.New("the channel has closed, or the queue was deleted")
}

// giveBack returns what was read ahead as copies. The broker would count a
// delivery for each, and many such counts look like a message that crashes.
func (s *session) giveBack(ctx context.Context) error {
	s.stopPacing()
	if err := errors.Join(s.keepConsumers(0), s.settler.stopMerging()); err != nil {
		return err
	}
	s.mu.Lock()
	unseen := messagesOf(s.ahead)
	needsFlush := s.hasSettled || len(unseen) > 0
	s.ahead = nil
	s.mu.Unlock()
	if err := s.replace(ctx, unseen).OrNil(); err != nil || !needsFlush {
		return err
	}
	return s.flushAcks(ctx)
}

// flushAcks makes the acks so far take effect. In a burst the broker holds some
// back, and forgets them if the channel closes. A get is the only request that
// is answered after them: one lets them go, and the second follows them.
//
// An ack also makes room for a delivery. If that crosses the cancel, no count
// shows it until the broker has put it back, which the gets wait for too.
func (s *session) flushAcks(ctx context.Context) error {
	s.calls.Lock()
	defer s.calls.Unlock()
	var unseen []amqp.Delivery
	for range 2 {
		d, found, err := s.Get(s.receiver.queue, false)
		if err != nil {
			return err
		}
		if found {
			unseen = append(unseen, d)
		}
	}
	return s.replace(ctx, unseen).OrNil()
}

// retireIfIdle tells whether the session is to be replaced. When a quorum queue
// is deleted and at once made anew, RabbitMQ 3.10 moves its consumers over, and
// they take messages but never deliver them. No request reveals that, so on
// RabbitMQ 3 a receiver that has been idle for 10 seconds replaces its channel.
func (s *session) retireIfIdle() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.mayStall && s.held == 0 && len(s.ahead) == 0 && time.Since(s.active) > idleLimit {
		s.retired.Store(true)
	}
	return s.retired.Load()
}

func (s *session) IsClosed() bool { return s.retired.Load() || s.Channel.IsClosed() }

// end never fails: what it cannot give back, the broker takes back.
func (s *session) end(ctx context.Context) {
	limited, cancel := context.WithTimeout(context.WithoutCancel(ctx), closeTimeout)
	defer cancel()
	_ = await(limited, func() error { return errors.Join(s.giveBack(limited), s.Close()) }, nil)
}

func messagesOf(leases []*lease) []amqp.Delivery {
	messages := make([]amqp.Delivery, len(leases))
	for i, l := range leases {
		messages[i] = l.message
	}
	return messages
}

// replace swaps messages that no caller has seen for copies with the same count.
func (s *session) replace(ctx context.Context, unseen []amqp.Delivery) transport.BatchError {
	copies := make([]outgoing, len(unseen))
	for i := range unseen {
		copies[i] = outgoing{queue: s.receiver.queue, content: copyOf(&unseen[i], s.receiver.queue, deliveryCount(&unseen[i])-1), mustExist: true, unchanged: true}
	}
	outcomes := s.receiver.broker.send(ctx, copies)
	for i, err := range outcomes {
		if err == nil {
			outcomes[i] = s.settler.ack(unseen[i].DeliveryTag)
		}
	}
	return outcomes
}
