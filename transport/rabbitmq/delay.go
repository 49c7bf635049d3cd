package rabbitmq

import (
	"context"
	"fmt"
	"math/bits"
	"strconv"
	"sync"
	"sync/atomic"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"
)

// A delay is a binary number of milliseconds. Level n is an exchange and a
// queue that holds every message for 2^n ms, so none waits behind a later one.
// A header per level says whether to wait there or pass on to the level below.
// The routing key stays the name of the destination all the way.
//
// Levels are declared on first use, up to 26 in a virtual host. One pass through them
// covers 49 days, and a longer delay takes several.
//
// A broker that restarts starts its queues before its exchanges are back. It keeps a message
// that falls due in that gap until its next attempt to forward it, three minutes later.
// 32 such messages hold up the others in their level.
//
// After the lowest level, the due exchange delivers to the queues bound to it.
// Anything else falls to the unbound queue, which delivers by name and keeps
// what has no queue yet. Left in a level, 32 such messages would stop it.
const (
	delayPrefix  = "sagabus.delay.v1."
	dueExchange  = delayPrefix + "due"
	unboundQueue = delayPrefix + "unbound"
	waitHeader   = "sagabus-wait-"

	lowestLevel, topLevel = 6, 31
	delayStep             = time.Millisecond << lowestLevel
	maxDelay              = time.Millisecond<<(topLevel+1) - delayStep

	// bindingTrust is how long a destination is taken to be still there.
	bindingTrust = time.Second
)

// delayState is what is known to exist. It goes with the publisher's channel,
// since a broker that comes back may have lost it.
type delayState struct {
	declaring  chan struct{}
	level      atomic.Int32
	bound      sync.Map // queue name to the time of the last check
	cannotBind atomic.Bool
}

func levelName(level int) string { return fmt.Sprintf("%s%02d", delayPrefix, level) }

// roundUp returns a positive delay in milliseconds that the levels add up to,
// and the highest level that it needs.
func roundUp(delay time.Duration) (millis int64, top int) {
	millis = ((delay + delayStep - 1) / delayStep * delayStep).Milliseconds()
	return millis, bits.Len64(uint64(millis)) - 1
}

// routeDelayed sends a message through the levels for what is left of its delay.
func (b *broker) routeDelayed(ctx context.Context, s *delayState, m *outgoing) error {
	if err := b.prepareDestination(ctx, s, m); err != nil {
		return err
	}
	left := time.Until(m.due)
	if left <= 0 {
		return nil
	}
	millis, top := roundUp(left)
	m.exchange = levelName(top)
	for level := lowestLevel; level <= top; level++ {
		m.content.Headers[waitHeader+strconv.Itoa(level)] = millis>>level&1 == 1
	}
	return nil
}

func (b *broker) prepareDestination(ctx context.Context, s *delayState, m *outgoing) error {
	_, top := roundUp(max(time.Until(m.due), 1))
	if err := b.prepareLevels(ctx, s, top); err != nil {
		return err
	}
	if checked, ok := s.bound.Load(m.queue); ok && time.Since(checked.(time.Time)) < bindingTrust {
		return nil
	}
	if err := b.ensure(ctx, m.queue, m.mustExist, 0); err != nil {
		s.bound.Delete(m.queue)
		return err
	}
	if queue := m.queue; !s.cannotBind.Load() {
		err := b.administer(ctx, func(ch *amqp.Channel) error { return ch.QueueBind(queue, queue, dueExchange, false, nil) })
		if hasCode(err, amqp.AccessRefused) {
			s.cannotBind.Store(true) // the unbound queue will deliver
		} else if err != nil {
			return err
		}
	}
	s.bound.Store(m.queue, time.Now())
	return nil
}

// prepareLevels makes sure of the levels up to top.
func (b *broker) prepareLevels(ctx context.Context, s *delayState, top int) error {
	if int(s.level.Load()) >= top {
		return nil
	}
	select {
	case s.declaring <- struct{}{}:
		defer func() { <-s.declaring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	for level := max(int(s.level.Load())+1, lowestLevel); level <= top; level++ {
		var err error
		if !b.config.openOnly {
			err = b.administer(ctx, func(ch *amqp.Channel) error { return declareLevel(ch, level) })
		}
		if b.config.openOnly || hasCode(err, amqp.AccessRefused) {
			err = b.administer(ctx, func(ch *amqp.Channel) error {
				_, err := ch.QueueDeclarePassive(levelName(level), true, false, false, false, nil)
				return err
			})
		}
		if hasCode(err, amqp.NotFound) {
			return fmt.Errorf("delays need the queues %s*, which this connection may not create: connect once with delays=prepare in the URL of an account that may: %w", delayPrefix, err)
		}
		if err != nil {
			return fmt.Errorf("preparing %s: %w", levelName(level), err)
		}
		s.level.Store(int32(level))
	}
	return nil
}

func declareLevel(ch *amqp.Channel, level int) error {
	name, next, header := levelName(level), levelName(level-1), waitHeader+strconv.Itoa(level)
	if level == lowestLevel {
		next = dueExchange
		if err := declareExit(ch); err != nil {
			return err
		}
	}
	if err := ch.ExchangeDeclare(name, amqp.ExchangeHeaders, true, false, false, false, nil); err != nil {
		return err
	}
	if err := ch.ExchangeBind(next, "", name, false, amqp.Table{"x-match": "all", header: false}); err != nil {
		return err
	}
	// One more, because the broker rounds the time of arrival down.
	if err := declareWaitingQueue(ch, name, 1<<level+1, next); err != nil {
		return err
	}
	return ch.QueueBind(name, "", name, false, amqp.Table{"x-match": "all", header: true})
}

func declareExit(ch *amqp.Channel) error {
	if err := ch.ExchangeDeclare(unboundQueue, amqp.ExchangeFanout, true, false, false, false, nil); err != nil {
		return err
	}
	if err := declareWaitingQueue(ch, unboundQueue, 1, ""); err != nil {
		return err
	}
	if err := ch.QueueBind(unboundQueue, "", unboundQueue, false, nil); err != nil {
		return err
	}
	return ch.ExchangeDeclare(dueExchange, amqp.ExchangeDirect, true, false, false, false, amqp.Table{"alternate-exchange": unboundQueue})
}

func declareWaitingQueue(ch *amqp.Channel, name string, millis int64, next string) error {
	arguments := quorumArguments()
	arguments["x-message-ttl"] = millis
	deadLetterTo(arguments, next)
	return declaring(name, arguments)(ch)
}
