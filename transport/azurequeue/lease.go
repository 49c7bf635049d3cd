package azurequeue

import (
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/transport"
)

// lease holds a message by its pop receipt. Every update replaces the receipt,
// so an update whose response is lost costs the lease: its retry is refused,
// and the message comes again when its time is up. Retrying does no other harm.
type lease struct {
	queue       queue
	id, receipt string
	seconds     int32
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	until := leaseEnd(l.seconds)
	updated, err := l.update(azure.KeepText(ctx), "", l.seconds)
	if err != nil {
		return time.Time{}, l.explain("renew a message in", err)
	}
	l.receipt = value(updated.PopReceipt)
	return until, nil
}

func (l *lease) Ack(ctx context.Context) error {
	_, err := l.queue.client.DeleteMessage(ctx, l.id, l.receipt, nil)
	return l.explain("remove a message from", err)
}

func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	const action = "put a message back in"
	text, err := encode(body, false)
	if err != nil {
		return l.explain(action, err)
	}
	hidden, err := seconds(delay)
	if err != nil {
		return l.explain(action, err)
	}
	if body == nil {
		ctx = azure.KeepText(ctx)
	}
	// The new receipt is dropped, which ends this lease.
	if _, err := l.update(ctx, text, hidden); err != nil {
		return l.explain(action, err)
	}
	l.queue.ring(hidden)
	return nil
}

func (l *lease) update(ctx context.Context, text string, hidden int32) (azqueue.UpdateMessageResponse, error) {
	return l.queue.client.UpdateMessage(ctx, l.id, l.receipt, text, &azqueue.UpdateMessageOptions{VisibilityTimeout: &hidden})
}

func (l *lease) explain(action string, err error) error {
	if code := azure.Code(err); code == "PopReceiptMismatch" || code == "MessageNotFound" || isMissing(err) {
		err = transport.ErrLeaseLost
	}
	return l.queue.explain(action, err)
}

// leaseEnd is called before the request, so that it errs on the early side.
func leaseEnd(seconds int32) time.Time {
	return time.Now().Add(time.Duration(seconds) * time.Second)
}
