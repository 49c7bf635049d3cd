package rabbitmq

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math"
	"strings"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

// consumerTimeout replaces the broker's 30 minutes, from 3.12 on. Heartbeats
// already free the messages of a process that has died.
const consumerTimeout, timeoutArgument = 7 * 24 * time.Hour, "x-consumer-timeout"

// maxNameBytes stays under AMQP's 255: RabbitMQ 4 answers the longest names of
// quorum queues by closing the connection.
const maxNameBytes = 200

// The broker reports a quorum queue as empty if it takes countTimeout to answer.
// A slow network looks the same, so the last of countTries is believed.
const countTimeout, countTries = 250 * time.Millisecond, 4

func checkName(queue string) error {
	if queue == "" || len(queue) > maxNameBytes {
		return fmt.Errorf("a name must have 1 to %d bytes", maxNameBytes)
	}
	return nil
}

func hasCode(err error, code int) bool {
	refusal, ok := errors.AsType[*amqp.Error](err)
	return ok && refusal.Code == code
}

func quorumArguments() amqp.Table {
	// RabbitMQ 4 drops a message after 20 redeliveries by default, and its -1
	// for "no limit" makes 3.10 drop at the first.
	return amqp.Table{"x-queue-type": "quorum", "x-delivery-limit": int32(math.MaxInt32)}
}

func (c config) queueArguments(queue string, temporary time.Duration) amqp.Table {
	arguments := quorumArguments()
	expiry := cmp.Or(max(temporary, 0), c.expiry)
	if c.transient || expiry > 0 {
		arguments = amqp.Table{"x-queue-type": "classic"}
	} else if !strings.HasSuffix(queue, poisonSuffix) {
		deadLetterTo(arguments, "")
		arguments["x-dead-letter-routing-key"] = queue + poisonSuffix
	}
	if expiry > 0 {
		arguments["x-expires"] = max(expiry, time.Second).Milliseconds()
	}
	arguments[timeoutArgument] = consumerTimeout.Milliseconds()
	return arguments
}

// inspect returns how many messages are ready, or ErrQueueNotFound. One try is
// enough to tell whether the queue exists.
func (b *broker) inspect(ctx context.Context, queue string, tries int) (int, error) {
	if err := checkName(queue); err != nil {
		return 0, err
	}
	var found amqp.Queue
	err := b.administer(ctx, func(ch *amqp.Channel) (err error) {
		for range tries {
			asked := time.Now()
			found, err = ch.QueueDeclarePassive(queue, true, false, false, false, nil)
			if err != nil || found.Messages+found.Consumers > 0 || time.Since(asked) < countTimeout {
				break
			}
		}
		return err
	})
	if hasCode(err, amqp.NotFound) {
		return 0, transport.ErrQueueNotFound
	}
	if err != nil {
		return 0, err
	}
	return found.Messages, nil
}

// ensure creates a queue if it is missing and may be created. One that exists
// is used as it is, whoever made it. Calls take turns, because RabbitMQ 3.10
// shows a quorum queue before it runs, and ends the connection of its consumer.
func (b *broker) ensure(ctx context.Context, queue string, mustExist bool, temporary time.Duration) error {
	select {
	case b.ensuring <- struct{}{}:
		defer func() { <-b.ensuring }()
	case <-ctx.Done():
		return ctx.Err()
	}
	_, err := b.inspect(ctx, queue, 1)
	if !errors.Is(err, transport.ErrQueueNotFound) || mustExist {
		return err
	}
	if b.config.openOnly {
		return fmt.Errorf("%w, and creating queues is turned off: declare it on the broker", err)
	}
	arguments := b.config.queueArguments(queue, temporary)
	declare := declaring(queue, arguments)
	err = b.administer(ctx, declare)
	if hasCode(err, amqp.PreconditionFailed) && strings.Contains(err.Error(), timeoutArgument) {
		// From 4.3.2, classic queues have no timeout and refuse the argument.
		delete(arguments, timeoutArgument)
		err = b.administer(ctx, declare)
	}
	if hasCode(err, amqp.PreconditionFailed) {
		if _, again := b.inspect(ctx, queue, 1); again == nil {
			return nil // another client was first, with other arguments
		}
	}
	if hasCode(err, amqp.AccessRefused) {
		return mayNotCreate(err)
	}
	return err
}

func declaring(queue string, arguments amqp.Table) func(*amqp.Channel) error {
	return func(ch *amqp.Channel) error {
		// Every queue is durable, since RabbitMQ 4.3 refuses shared queues that are not.
		_, err := ch.QueueDeclare(queue, true, false, false, false, arguments)
		return err
	}
}

func mayNotCreate(refusal error) error {
	return fmt.Errorf("%w and may not be created: declare it, or grant the configure permission: %w", transport.ErrQueueNotFound, refusal)
}

// Count leaves out delayed and leased messages, of which AMQP tells nothing.
func (b *broker) Count(ctx context.Context, queue string) (transport.Counts, error) {
	ready, err := b.inspect(ctx, queue, countTries)
	return transport.Counts{Total: ready, Hidden: -1}, queueError(queue, err)
}

func (b *broker) Delete(ctx context.Context, queue string) error {
	if err := checkName(queue); err != nil {
		return queueError(queue, err)
	}
	err := b.administer(ctx, func(ch *amqp.Channel) error {
		_, err := ch.QueueDelete(queue, false, false, false)
		return err
	})
	if p := b.publisher.current.Load(); p != nil {
		(*p).delays.bound.Delete(queue)
	}
	return queueError(queue, err)
}
