package rabbitmq

import (
	"context"

	"github.com/sagabus/sagabus/transport"
)

// Survey tells only the due messages. The delayed ones of all queues wait together.
func (b *broker) Survey(ctx context.Context, queue string) (transport.Backlog, error) {
	counts, err := b.Count(ctx, queue)
	return transport.Backlog{Due: counts.Total, Scheduled: -1, Leased: -1, OldestDue: -1}, err
}
