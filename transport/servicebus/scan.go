package servicebus

import (
	"context"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/transport"
)

func (n *namespace) Scan(ctx context.Context, queue string, visit func(transport.Delivery) error) error {
	if err := checkName(queue); err != nil {
		return queueError(queue, err)
	}
	missing := transport.ErrQueueNotFound
	for _, e := range entitiesOf(queue) {
		var refusal error
		err := n.scan(ctx, e, func(d transport.Delivery) error {
			missing, refusal = nil, visit(d)
			return refusal
		})
		switch {
		case refusal != nil:
			return refusal
		case e.isUnreadable(err):
		case err != nil:
			return queueError(queue, err)
		case !e.deadLetters:
			missing = nil
		}
	}
	return queueError(queue, missing)
}

func (n *namespace) scan(ctx context.Context, e entity, visit func(transport.Delivery) error) error {
	link, err := n.newLink(e)
	if err != nil {
		return err
	}
	defer closeLink(link)
	return drivers.EachOfPages(visit, func() (page []transport.Delivery, err error) {
		messages, err := link.PeekMessages(ctx, peekPage, nil) // the link goes on from its last one
		for _, m := range messages {
			page = append(page, deliveryOf(m, e))
		}
		return page, err
	})
}
