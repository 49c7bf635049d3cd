package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"strings"
	"sync"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/transport"
)

const (
	// countHeader carries the deliveries of a message's earlier copies.
	countHeader = "sagabus-deliveries"
	// maxHeaderBytes leaves room for our headers and the broker's in the one
	// 128 KiB frame that must hold them. A larger one closes the connection.
	maxHeaderBytes = 100 << 10
)

// lease ends with its channel, or when it is not renewed. RabbitMQ has no timed
// leases, so without the timer a message that its holder gave up on, as after a
// failed requeue, would stay hidden for as long as the process lives.
type lease struct {
	session  *session
	consumer *consumer
	message  amqp.Delivery

	mu      sync.Mutex
	expiry  *time.Timer
	until   time.Time
	settled bool // a second ack would close the channel
}

func (l *lease) start(until time.Time) {
	l.mu.Lock() // nobody else has the lease yet, but the timer soon does
	defer l.mu.Unlock()
	l.until = until
	l.expiry = time.AfterFunc(time.Until(until), l.expire)
}

func (l *lease) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.check(context.Background()) == nil && !time.Now().Before(l.until) {
		l.release()
		l.session.settler.reject(l.message.DeliveryTag)
	}
}

func (l *lease) check(ctx context.Context) error {
	if l.settled || l.session.IsClosed() {
		return transport.ErrLeaseLost
	}
	return ctx.Err()
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.check(ctx); err != nil {
		return time.Time{}, err
	}
	l.until = time.Now().Add(l.session.receiver.options.Lease)
	l.expiry.Reset(time.Until(l.until))
	return l.until, nil
}

func (l *lease) Ack(ctx context.Context) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.check(ctx); err != nil {
		return err
	}
	return l.settle()
}

func (l *lease) release() {
	s := l.session
	l.settled = true
	l.expiry.Stop()
	s.mu.Lock()
	l.consumer.held--
	s.held--
	s.pace.settled++
	s.hasSettled = true
	s.mu.Unlock()
}

func (l *lease) settle() error {
	l.release()
	if l.session.settler.ack(l.message.DeliveryTag) != nil {
		return transport.ErrLeaseLost
	}
	return nil
}

// Requeue always sends a copy. A nack cannot delay, and a queue that someone
// else declared may drop a message that is nacked too often.
func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.check(ctx); err != nil {
		return err
	}
	r := l.session.receiver
	m := outgoing{queue: r.queue, content: copyOf(&l.message, r.queue, deliveryCount(&l.message)), due: dueAfter(delay), mustExist: true, unchanged: body == nil}
	if body != nil {
		m.content.Body = bytes.Clone(body)
	}
	if delay > 0 {
		m.content.Expiration = "" // it would cut the wait short
	}
	err := r.broker.send(ctx, []outgoing{m})[0]
	if errors.Is(err, transport.ErrQueueNotFound) {
		return transport.ErrLeaseLost
	}
	if err != nil {
		return err
	}
	return l.settle()
}

func deliveryCount(d *amqp.Delivery) int {
	redeliveries := number(d.Headers["x-delivery-count"])
	if !d.Redelivered {
		redeliveries = 0 // the header came with a copy that another client made
	} else if redeliveries == 0 {
		redeliveries = 1 // classic queues keep no count
	}
	return number(d.Headers[countHeader]) + redeliveries + 1
}

func number(header any) int {
	switch n := header.(type) {
	case int64:
		return int(min(max(n, 0), 1<<29))
	case int32:
		return number(int64(n))
	}
	return 0
}

// copyOf keeps what another program put on a message, except for what would
// make the broker refuse, drop or multiply the copy.
func copyOf(d *amqp.Delivery, queue string, deliveries int) amqp.Publishing {
	headers, room := amqp.Table{}, maxHeaderBytes
	for name, value := range d.Headers {
		if size := len(name) + encodedSize(value); !steersBroker(name) && size <= room {
			headers[name], room = value, room-size
		}
	}
	headers[countHeader] = int64(deliveries)
	if reason := deadLetterReason(d, queue); reason != "" {
		headers[reasonHeader] = reason
	}
	return amqp.Publishing{
		Headers:         headers,
		ContentType:     d.ContentType,
		ContentEncoding: d.ContentEncoding,
		DeliveryMode:    d.DeliveryMode,
		Priority:        d.Priority,
		CorrelationId:   d.CorrelationId,
		ReplyTo:         d.ReplyTo,
		Expiration:      d.Expiration,
		MessageId:       d.MessageId,
		Timestamp:       d.Timestamp,
		Type:            d.Type,
		AppId:           d.AppId,
		Body:            d.Body,
	}
}

func steersBroker(header string) bool {
	switch header {
	// With x-death, a second wait in the same level would pass for a loop.
	case "x-death", "x-delivery-count", "x-acquired-count", "CC", "BCC":
		return true
	}
	return strings.HasPrefix(header, waitHeader) || strings.HasPrefix(header, "x-first-death-") || strings.HasPrefix(header, "x-last-death-")
}

// encodedSize is an upper bound of a header value's size on the wire.
func encodedSize(value any) int {
	size := 10
	switch v := value.(type) {
	case string:
		size += len(v)
	case []byte:
		size += len(v)
	case []any:
		for _, item := range v {
			size += encodedSize(item)
		}
	case amqp.Table:
		for name, item := range v {
			size += len(name) + encodedSize(item)
		}
	}
	return size
}
