// Package azurequeue is the transport on Azure Storage Queues. Package backend
// includes it, and opens it for a storage connection string or azure://ACCOUNT.
//
// Messages are written in base64 and never expire. They are read as base64
// where their text decodes, and otherwise as plain text.
package azurequeue

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/wake"
	"github.com/sagabus/sagabus/transport"
)

const (
	maxTextBytes  = 64 << 10
	maxBytes      = maxTextBytes / 4 * 3 // before base64
	maxDelay      = 7 * 24 * time.Hour
	maxPerRequest = 32
	parallelSends = 64
	neverExpires  = int32(-1)
)

// bells spans the process, so that a send wakes receivers of other transports too.
var bells wake.Hub

func init() { transport.Register("azure", Open) }

type queues struct {
	account *azure.Account
	service *azqueue.ServiceClient
}

// Open returns the queues of the account that a connection string or an
// azure:// URL names. It makes no request, so it fails only on a faulty url.
// The result is also a [transport.Lister] and a [transport.Peeker].
func Open(_ context.Context, url string, s transport.Settings) (transport.Transport, error) {
	account, err := azure.Open(url, s)
	if err != nil {
		return nil, err
	}
	service, err := account.Queues()
	if err != nil {
		return nil, err
	}
	return &queues{account: account, service: service}, nil
}

func (t *queues) Limits() transport.Limits {
	return transport.Limits{MaxBytes: maxBytes, MaxDelay: maxDelay}
}

func (t *queues) Send(ctx context.Context, msgs []transport.Message) error {
	if len(msgs) == 1 {
		return transport.BatchError{t.send(ctx, msgs[0])}.OrNil()
	}
	outcomes := make(transport.BatchError, len(msgs))
	var sends errgroup.Group
	sends.SetLimit(parallelSends)
	for i, m := range msgs {
		sends.Go(func() error {
			outcomes[i] = t.send(ctx, m)
			return outcomes[i]
		})
	}
	if sends.Wait() != nil {
		return outcomes
	}
	return nil
}

func (t *queues) send(ctx context.Context, m transport.Message) error {
	q := t.queue(m.Queue)
	text, err := encode(m.Body, m.Verbatim)
	if err != nil {
		return q.explain("send to", err)
	}
	delay, err := seconds(m.Delay)
	if err != nil {
		return q.explain("send to", err)
	}
	err = q.use(ctx, m.MustExist, func() error {
		_, err := q.client.EnqueueMessage(ctx, text, &azqueue.EnqueueMessageOptions{TimeToLive: new(neverExpires), VisibilityTimeout: &delay})
		return err
	})
	if err != nil {
		return q.explain("send to", err)
	}
	q.ring(delay)
	return nil
}

func (t *queues) Count(ctx context.Context, name string) (transport.Counts, error) {
	q := t.queue(name)
	properties, err := q.client.GetProperties(ctx, nil)
	if err != nil {
		return transport.Counts{}, q.explain("count", err)
	}
	return transport.Counts{Total: int(value(properties.ApproximateMessagesCount)), Hidden: -1}, nil
}

func (t *queues) Delete(ctx context.Context, name string) error {
	q := t.queue(name)
	if _, err := q.client.Delete(ctx, nil); !isMissing(err) {
		return q.explain("delete", err)
	}
	return nil
}

func (t *queues) Peek(ctx context.Context, name string, limit int) ([]transport.Delivery, error) {
	if limit < 1 {
		return nil, nil
	}
	q := t.queue(name)
	head, err := q.client.PeekMessages(ctx, &azqueue.PeekMessagesOptions{NumberOfMessages: new(int32(min(limit, maxPerRequest)))})
	if err != nil {
		return nil, q.explain("peek at", err)
	}
	deliveries := make([]transport.Delivery, len(head.Messages))
	for i, m := range head.Messages {
		deliveries[i] = decode(m)
	}
	return deliveries, nil
}

func (t *queues) Queues(ctx context.Context, prefix string) ([]string, error) {
	var o azqueue.ListQueuesOptions
	if prefix != "" {
		o.Prefix = &prefix
	}
	var names []string
	for pages := t.service.NewListQueuesPager(&o); pages.More(); {
		page, err := pages.NextPage(ctx)
		if err != nil {
			return nil, azure.Explain("list queues", err)
		}
		for _, q := range page.Queues {
			names = append(names, value(q.Name))
		}
	}
	slices.Sort(names)
	return names, nil
}

func (t *queues) Close() error {
	t.account.Close()
	return nil
}

// queue is one queue of the account, which may not exist yet.
type queue struct {
	name    string
	account *azure.Account
	client  *azqueue.QueueClient
}

func (t *queues) queue(name string) queue {
	return queue{name: name, account: t.account, client: t.service.NewQueueClient(name)}
}

// use makes a request, and unless mustExist creates the queue if it is missing.
func (q queue) use(ctx context.Context, mustExist bool, request func() error) error {
	if mustExist {
		return request()
	}
	return q.account.Use(ctx, azure.Resource{
		Kind: "queue", Name: q.name, IsMissing: isMissing, NotFound: transport.ErrQueueNotFound,
		Create: func(ctx context.Context) error {
			_, err := q.client.Create(ctx, nil)
			return err
		},
	}, request)
}

func (q queue) explain(action string, err error) error {
	if err == nil {
		return nil
	}
	if isMissing(err) {
		err = transport.ErrQueueNotFound
	} else if azure.Code(err) == "RequestBodyTooLarge" {
		err = fmt.Errorf("%w once its text is escaped for XML; send less, or send it in base64", transport.ErrTooLarge)
	}
	return azure.Explain(fmt.Sprintf("%s queue %q", action, q.name), err)
}

func (q queue) bellName() string { return q.account.QueueEndpoint() + "/" + q.name }

func (q queue) ring(delaySeconds int32) {
	bells.Ring(q.bellName(), time.Duration(delaySeconds)*time.Second)
}

func isMissing(err error) bool {
	code := azure.Code(err)
	return code == "QueueNotFound" || code == "QueueBeingDeleted"
}
