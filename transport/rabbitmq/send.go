package rabbitmq

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"time"

	amqp "github.com/rabbitmq/amqp091-go"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/transport"
)

type outgoing struct {
	queue     string
	exchange  string
	content   amqp.Publishing
	due       time.Time // zero for at once
	mustExist bool
	// unchanged marks a body that came from the broker, whose limit may be higher.
	unchanged bool
}

func dueAfter(delay time.Duration) time.Time {
	if delay <= 0 {
		return time.Time{}
	}
	return time.Now().Add(delay)
}

func (m *outgoing) check() error {
	if size := len(m.content.Body); size > maxBytes && !m.unchanged {
		return fmt.Errorf("%w: %d bytes, at most %d", transport.ErrTooLarge, size, maxBytes)
	}
	if !m.due.IsZero() && time.Until(m.due) > maxDelay {
		return fmt.Errorf("one delay is at most %s", maxDelay)
	}
	return checkName(m.queue)
}

func (b *broker) Send(ctx context.Context, msgs []transport.Message) error {
	content := amqp.Publishing{DeliveryMode: amqp.Persistent, Timestamp: time.Now()}
	if b.config.transient {
		content.DeliveryMode = amqp.Transient
	}
	messages := make([]outgoing, len(msgs))
	for i, m := range msgs {
		content.Body = bytes.Clone(m.Body) // the write may outlast a call whose context ends
		messages[i] = outgoing{queue: m.Queue, content: content, due: dueAfter(m.Delay), mustExist: m.MustExist}
	}
	return b.send(ctx, messages).OrNil()
}

// send publishes first, and creates a queue only when its messages come back.
// That costs nothing while the queue exists, and notices when it is deleted.
func (b *broker) send(ctx context.Context, messages []outgoing) transport.BatchError {
	outcomes := make(transport.BatchError, len(messages))
	pending := make([]int, 0, len(messages))
	for i := range messages {
		if outcomes[i] = messages[i].check(); outcomes[i] == nil {
			pending = append(pending, i)
		}
	}
	returned := b.attempt(ctx, messages, pending, outcomes)
	pending = pending[:0]
	ensured := map[string]error{}
	for _, i := range returned {
		m := &messages[i]
		if m.mustExist && m.due.IsZero() {
			outcomes[i] = transport.ErrQueueNotFound
			continue
		}
		if _, done := ensured[m.queue]; !done {
			ensured[m.queue] = b.ensure(ctx, m.queue, m.mustExist, 0)
		}
		switch outcomes[i] = ensured[m.queue]; {
		case outcomes[i] == nil:
			pending = append(pending, i)
		case m.due.IsZero() && hasCode(outcomes[i], amqp.AccessRefused) && !errors.Is(outcomes[i], transport.ErrQueueNotFound):
			// From 4.2.6, even looking needs a permission. The return has told enough.
			outcomes[i] = mayNotCreate(outcomes[i])
		}
	}
	b.attempt(ctx, messages, pending, outcomes)
	b.repeatRefused(ctx, messages, outcomes)
	for i, err := range outcomes {
		outcomes[i] = queueError(messages[i].queue, err)
	}
	return outcomes
}

// repeatRefused gives a queue that someone is just declaring three seconds to
// start. Until then it refuses messages.
func (b *broker) repeatRefused(ctx context.Context, messages []outgoing, outcomes []error) {
	pauses := backoff.Policy{First: 100 * time.Millisecond, Longest: 2 * time.Second}
	for refusals := 1; refusals <= 5; refusals++ {
		var refused []int
		for i, err := range outcomes {
			if errors.Is(err, errRefused) {
				refused = append(refused, i)
			}
		}
		if refused == nil || !backoff.Sleep(ctx, pauses.Pause(refusals)) {
			return
		}
		b.attempt(ctx, messages, refused, outcomes)
	}
}

// attempt publishes the pending messages once, records their outcomes, and
// tells which of them the broker returned.
func (b *broker) attempt(ctx context.Context, messages []outgoing, pending []int, outcomes []error) (returned []int) {
	if len(pending) == 0 {
		return nil
	}
	p, err := b.publisher.get(ctx)
	routed, positions := make([]outgoing, 0, len(pending)), make([]int, 0, len(pending))
	for _, i := range pending {
		m := messages[i]
		m.content.Headers = make(amqp.Table, len(m.content.Headers)+1)
		maps.Copy(m.content.Headers, messages[i].content.Headers)
		if outcomes[i] = err; err == nil && !m.due.IsZero() {
			outcomes[i] = b.routeDelayed(ctx, &p.delays, &m)
		}
		if outcomes[i] == nil {
			routed, positions = append(routed, m), append(positions, i)
		}
	}
	if len(routed) == 0 {
		return nil
	}
	for n, err := range p.publish(ctx, routed) {
		if outcomes[positions[n]] = err; errors.Is(err, errReturned) {
			returned = append(returned, positions[n])
			if routed[n].exchange != "" {
				p.delays.level.Store(0) // someone deleted a level
			}
		}
	}
	return returned
}
