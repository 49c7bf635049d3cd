package azurequeue

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/storage/azqueue/v2"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/driver/azure"
	"github.com/sagabus/sagabus/internal/driver/wake"
	"github.com/sagabus/sagabus/transport"
)

const (
	parallelReceives = 16
	defaultLease     = 30 * time.Second
	// closeGrace is how long Close tries to give messages back.
	closeGrace = 3 * time.Second
)

var errReceiverClosed = errors.New("the receiver is closed")

// receiver looks at its queue under a context of its own. A look cut off
// with its caller would hide messages for a whole lease and raise their
// counts, so it runs on, and the next Receive or Close takes what it found.
type receiver struct {
	queue     queue
	mustExist bool
	lease     int32
	bell      *wake.Bell

	looking     context.Context
	stopLooking context.CancelFunc
	open        context.Context
	markClosed  context.CancelFunc

	mu      sync.Mutex // held by Receive, so that Close waits for it
	pending chan look
	ahead   []transport.Delivery
	backlog bool // the last look found all that it asked for
}

type look struct {
	found []transport.Delivery
	full  bool
	err   error
}

func (t *queues) Listen(ctx context.Context, name string, o transport.ListenOptions) (transport.Receiver, error) {
	q := t.queue(name)
	if o.Lease <= 0 {
		o.Lease = defaultLease
	}
	lease, err := seconds(o.Lease)
	if err != nil {
		return nil, q.explain("listen to", err)
	}
	// A peek is the probe that the narrowest role for receivers allows. A SAS
	// may not even allow that, and then the first Receive finds out.
	err = q.use(ctx, o.MustExist, func() error {
		_, err := q.client.PeekMessage(ctx, nil)
		return err
	})
	if err != nil && azure.Code(err) != "AuthorizationPermissionMismatch" {
		return nil, q.explain("listen to", err)
	}
	r := &receiver{queue: q, mustExist: o.MustExist, lease: lease, bell: bells.Listen(q.bellName())}
	r.looking, r.stopLooking = context.WithCancel(context.Background())
	r.open, r.markClosed = context.WithCancel(context.Background())
	return r, nil
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if err := r.interrupted(ctx); err != nil || limit < 1 {
		return nil, err
	}
	call, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.open, cancel)()

	leftOver := r.pending != nil || len(r.ahead) > 0
	if !leftOver {
		pending, backlog := make(chan look, 1), r.backlog
		r.pending = pending
		go func() { pending <- r.look(min(limit, parallelReceives*maxPerRequest), backlog) }()
	}
	if r.pending != nil {
		select {
		case l := <-r.pending:
			r.pending, r.ahead, r.backlog = nil, l.found, l.full
			if len(l.found) == 0 && l.err != nil {
				return nil, r.queue.explain("receive from", l.err)
			}
		case <-call.Done():
			return nil, r.interrupted(ctx)
		}
	}
	if leftOver {
		r.ahead = slices.DeleteFunc(r.ahead, func(d transport.Delivery) bool { return time.Now().After(d.Until) })
	} else if len(r.ahead) == 0 {
		r.bell.Wait(call, wait)
		return nil, r.interrupted(ctx)
	}
	n := min(limit, len(r.ahead))
	found := r.ahead[:n:n]
	r.ahead = slices.Clone(r.ahead[n:])
	return found, nil
}

func (r *receiver) EndWait() { bells.Ring(r.queue.bellName(), 0) }

func (r *receiver) interrupted(ctx context.Context) error {
	if ctx.Err() == nil && r.open.Err() != nil {
		return errReceiverClosed
	}
	return ctx.Err()
}

// look spreads a limit above 32 over parallel requests, but only once there is
// a sign of a backlog: an idle queue costs one request.
func (r *receiver) look(limit int, backlog bool) (l look) {
	if !backlog {
		first := min(limit, maxPerRequest)
		if l.found, l.err = r.dequeue(first); len(l.found) < first {
			return l
		}
	}
	var mu sync.Mutex
	var requests errgroup.Group
	for rest := limit - len(l.found); rest > 0; rest -= maxPerRequest {
		requests.Go(func() error {
			found, err := r.dequeue(min(rest, maxPerRequest))
			mu.Lock()
			defer mu.Unlock()
			l.found = append(l.found, found...)
			return err
		})
	}
	l.err = requests.Wait()
	l.full = len(l.found) == limit
	return l
}

func (r *receiver) dequeue(n int) ([]transport.Delivery, error) {
	var until time.Time
	var taken azqueue.DequeueMessagesResponse
	err := r.queue.use(r.looking, r.mustExist, func() (err error) {
		until = leaseEnd(r.lease)
		// Each blind retry would hide another batch from everyone.
		taken, err = r.queue.client.DequeueMessages(azure.RetryOnlyRefusals(r.looking),
			&azqueue.DequeueMessagesOptions{NumberOfMessages: new(int32(n)), VisibilityTimeout: &r.lease})
		return err
	})
	if err != nil {
		return nil, err
	}
	found := make([]transport.Delivery, len(taken.Messages))
	for i, m := range taken.Messages {
		found[i] = decode(&azqueue.PeekedMessage{
			MessageID: m.MessageID, MessageText: m.MessageText, DequeueCount: m.DequeueCount,
			InsertionTime: m.InsertionTime, ExpirationTime: m.ExpirationTime,
		})
		found[i].Until = until
		found[i].Lease = &lease{queue: r.queue, id: value(m.MessageID), receipt: value(m.PopReceipt), seconds: r.lease}
	}
	return found, nil
}

func (r *receiver) Close() error {
	r.markClosed()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.bell.Close()
	defer r.stopLooking()
	defer time.AfterFunc(closeGrace, r.stopLooking).Stop()
	if r.pending != nil {
		r.ahead = (<-r.pending).found
	}
	var returns sync.WaitGroup
	for _, d := range r.ahead {
		returns.Go(func() { _ = d.Lease.Requeue(r.looking, nil, 0) }) // else it comes again when its lease ends
	}
	returns.Wait()
	r.pending, r.ahead = nil, nil
	return nil
}
