package azurequeue

import (
	"context"

	"github.com/sagabus/sagabus/transport"
)

// Survey can count the due messages only while one peek shows them all.
func (t *queues) Survey(ctx context.Context, name string) (transport.Backlog, error) {
	b := transport.Backlog{Due: -1, Scheduled: -1, Leased: -1, OldestDue: -1}
	head, err := t.Peek(ctx, name, maxPerRequest)
	if len(head) < maxPerRequest {
		b.Due = len(head)
	}
	return b, err
}
