package servicebus

import (
	"context"
	"strings"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"github.com/Azure/go-amqp"

	"github.com/sagabus/sagabus/transport"
)

// A peek passes over scheduled and locked messages, but only so many.
const peekPage, peekPages = 250, 20

// entity is a queue, or the broker's dead-letter queue of one.
type entity struct {
	queue       string
	deadLetters bool
}

// entitiesOf returns where a queue's messages are, starting with the queue.
func entitiesOf(queue string) []entity {
	if served, isPoison := strings.CutSuffix(queue, poisonSuffix); isPoison {
		return []entity{{queue, false}, {served, true}, {queue, true}}
	}
	return []entity{{queue, false}}
}

// isUnreadable reports an error which means that there is nothing to read here. A
// dead-letter queue that forwards its messages to another queue refuses every receiver.
func (e entity) isUnreadable(err error) bool {
	return isMissing(err) || e.deadLetters && hasCondition(err, amqp.ErrCondNotAllowed)
}

func (n *namespace) newLink(e entity) (*azservicebus.Receiver, error) {
	var options azservicebus.ReceiverOptions
	if e.deadLetters {
		options.SubQueue = azservicebus.SubQueueDeadLetter
	}
	return n.client.NewReceiverForQueue(e.queue, &options)
}

// openLink returns a link that is safe to share. Left to open on first use, the SDK
// opens one for each concurrent caller, and closes only the last.
func (n *namespace) openLink(ctx context.Context, e entity) (*azservicebus.Receiver, error) {
	link, err := n.newLink(e)
	if err != nil {
		return nil, err
	}
	if _, err := peekFirst(ctx, link); err != nil {
		closeLink(link)
		return nil, err
	}
	return link, nil
}

func peekFirst(ctx context.Context, link *azservicebus.Receiver) ([]*azservicebus.ReceivedMessage, error) {
	return link.PeekMessages(ctx, 1, &azservicebus.PeekMessagesOptions{FromSequenceNumber: new(int64(0))})
}

func (n *namespace) Peek(ctx context.Context, queue string, limit int) ([]transport.Delivery, error) {
	if err := checkName(queue); err != nil {
		return nil, queueError(queue, err)
	}
	var all []transport.Delivery
	missing := transport.ErrQueueNotFound
	for _, e := range entitiesOf(queue) {
		found, err := n.peek(ctx, e, limit-len(all))
		if e.isUnreadable(err) {
			continue
		}
		if err != nil {
			return nil, queueError(queue, err)
		}
		if all = append(all, found...); !e.deadLetters || len(found) > 0 {
			missing = nil
		}
	}
	return all, queueError(queue, missing)
}

func (n *namespace) peek(ctx context.Context, e entity, limit int) (found []transport.Delivery, err error) {
	link, err := n.newLink(e)
	if err != nil {
		return nil, err
	}
	defer closeLink(link)
	for page := 0; page < peekPages && len(found) < limit; page++ {
		messages, err := link.PeekMessages(ctx, peekPage, nil)
		if err != nil || len(messages) == 0 {
			return found, err
		}
		for _, m := range messages {
			visible := e.deadLetters || m.State == azservicebus.MessageStateActive
			if visible && valueOf(m.LockedUntil).Before(time.Now()) && len(found) < limit {
				found = append(found, deliveryOf(m, e))
			}
		}
	}
	return found, nil
}
