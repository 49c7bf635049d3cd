package servicebus

import (
	"bytes"
	"context"
	"time"

	"github.com/sagabus/sagabus/transport"
)

const (
	// maxKept is how many messages may wait in a receiver before it takes no new ones.
	maxKept = 1000
	// roomPoll is the longest time between two tries to put a kept message back.
	roomPoll = 5 * time.Second
)

// keep stands in for a requeue when the queue has no room for the copy. Letting the
// lock run out would lose the count of attempts, and would look like a crash. So the
// receiver holds on to the lock and the copy, until the queue has room or the copy is
// due. It then delivers the copy itself.
func (l *lease) keep(m outgoing) error {
	if !l.release() {
		return transport.ErrLeaseLost
	}
	r := l.receiver
	m.message.Body = bytes.Clone(m.message.Body) // the caller may use its slice again
	next := &lease{receiver: r, entity: l.entity, link: l.link, message: l.message, content: l.content, wasKept: true}
	next.content.Body, next.content.Count = m.message.Body, l.content.Count+1
	r.mu.Lock()
	r.held[next] = struct{}{}
	r.mu.Unlock()
	next.extend()
	if r.kept.Add(1) == 1 {
		r.namespace.logger.Warn("the Service Bus queue is full, so retries wait in this process; raise its maximum size, or empty its dead-letter queue", "queue", r.queue)
	}
	go next.waitForRoom(m)
	return nil
}

func (l *lease) waitForRoom(m outgoing) {
	r := l.receiver
	defer r.kept.Add(-1)
	due := time.After(time.Until(valueOf(m.message.ScheduledEnqueueTime)))
	var receiving chan<- transport.Delivery // nil, and so never ready, until the copy is due
	for {
		select {
		case <-due:
			receiving = r.keptAndDue
		case receiving <- l.delivery():
			return
		case <-time.After(min(time.Until(l.content.Until)/3, roomPoll)):
			// This renews the lock too. After another error the message comes again from the queue.
			if !isFull(l.replace(r.life, m)) {
				return
			}
		case <-r.life.Done():
			return
		}
	}
}

// awaitKept waits for a kept message that is due, and adds the others that are.
func (r *receiver) awaitKept(ctx context.Context, limit int) (due []transport.Delivery) {
	select {
	case d := <-r.keptAndDue:
		due = append(due, d)
	case <-ctx.Done():
	}
	for len(due) < limit {
		select {
		case d := <-r.keptAndDue:
			due = append(due, d)
		default:
			return due
		}
	}
	return due
}
