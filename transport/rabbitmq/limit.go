package rabbitmq

import (
	"context"
	"errors"
	"fmt"
	"strings"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

// A quorum queue gives up on a message that was redelivered more often than its delivery
// limit. Our queues ask for no limit, but a policy wins over that and AMQP cannot read
// policies. So the driver keeps the broker's count low, and a queue that it creates
// sends what the broker still gives up on to the poison queue.
const (
	// maxRedeliveries is the broker's count at which a message is swapped for a fresh copy.
	maxRedeliveries = 2
	poisonSuffix    = "-poison"
	// reasonHeader carries the broker's reason on the copies of a dead-lettered message.
	reasonHeader       = "sagabus-dead-lettered"
	deadLetterArgument = "x-dead-letter-exchange"
)

// needsFreshCopy is also true for every redelivery from a classic queue. Those keep
// no count, so only a copy can record that the message has come before.
func needsFreshCopy(d *amqp.Delivery) bool {
	count, isCounted := d.Headers["x-delivery-count"]
	return d.Redelivered && (!isCounted || number(count) >= maxRedeliveries)
}

// refresh swaps a message for a copy that carries its count in a header of ours. If
// the copy cannot be sent, the message is handed out as it is.
func (s *session) refresh(l *lease) {
	// Closing the receiver does not cancel this, because a send that is cut off may still arrive.
	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	if s.replace(ctx, []amqp.Delivery{l.message}).OrNil() != nil {
		s.offer(l)
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.hasSettled = true
}

// deadLetterTo makes a quorum queue pass on what it would otherwise delete.
func deadLetterTo(arguments amqp.Table, exchange string) {
	arguments[deadLetterArgument] = exchange
	// Without both of these, a message that cannot move on is dropped.
	arguments["x-dead-letter-strategy"] = "at-least-once"
	arguments["x-overflow"] = "reject-publish"
}

// deadLetterReason says why the broker moved a message into this poison queue, if it did.
func deadLetterReason(d *amqp.Delivery, queue string) string {
	served, isPoison := strings.CutSuffix(queue, poisonSuffix)
	if !isPoison {
		return ""
	}
	deaths, _ := d.Headers["x-death"].([]any)
	for _, death := range deaths {
		if death, _ := death.(amqp.Table); death["queue"] == served {
			return fmt.Sprintf("RabbitMQ set the message aside (%v)", death["reason"])
		}
	}
	reason, _ := d.Headers[reasonHeader].(string)
	return reason
}

// QueueWarnings finds a queue that deletes what the broker gives up on. Declaring a
// queue again is the only way to learn its arguments, and changes nothing.
func (b *broker) QueueWarnings(ctx context.Context, queue string) ([]string, error) {
	arguments := b.config.queueArguments(queue, 0)
	if arguments[deadLetterArgument] == nil {
		return nil, nil
	}
	if _, err := b.inspect(ctx, queue, 1); errors.Is(err, transport.ErrQueueNotFound) {
		return nil, nil
	} else if err != nil {
		return nil, queueError(queue, err)
	}
	risk := fmt.Sprintf("If a delivery-limit policy below %d applies to it, RabbitMQ deletes messages instead of moving them to %s%s, "+
		"and Sagabus cannot read policies. Check with rabbitmqctl list_policies.", maxRedeliveries, queue, poisonSuffix)
	unknown := []string{fmt.Sprintf("This account may not check whether the queue %s has a dead-letter exchange. %s", queue, risk)}
	if b.config.openOnly {
		return unknown, nil
	}
	switch err := b.administer(ctx, declaring(queue, arguments)); {
	case hasCode(err, amqp.AccessRefused):
		return unknown, nil
	case !hasCode(err, amqp.PreconditionFailed):
		return nil, queueError(queue, err)
	case strings.Contains(err.Error(), deadLetterArgument) && strings.Contains(err.Error(), "current is none"):
		return []string{fmt.Sprintf("The queue %s was declared without a dead-letter exchange, which cannot be added. %s "+
			"To get one, drain and delete the queue, so that Sagabus creates it again.", queue, risk)}, nil
	}
	return nil, nil
}
