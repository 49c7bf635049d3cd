// Package intercept passes the calls of drivers through a function.
package intercept

import (
	"context"
	"io"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// Call is a driver call on its way.
type Call struct {
	// Name is one of send, receive, renew, ack, requeue, get, list, write, put,
	// open and delete.
	Name string
	// Messages is set for a send, and Ops for a write.
	Messages []transport.Message
	Ops      []persistence.Op
	// Body is set for a requeue that changes its message.
	Body []byte
	// Acks is how many messages an ack or a joint commit acknowledges.
	Acks int
	// Ended is set for a receive, and is closed when its context ends.
	Ended <-chan struct{}

	received *int
}

// Received returns how many messages a receive got, once it has been made.
func (c Call) Received() int { return *c.received }

// Interceptor stands in a call's way. It can fail it, or make it and then lose
// the response.
type Interceptor func(c Call, do func() error) error

// Transport intercepts a transport's calls, and hides its optional interfaces.
func Transport(t transport.Transport, around Interceptor) transport.Transport {
	return faultyTransport{t, around}
}

// Store intercepts a store's calls.
func Store(s persistence.Store, around Interceptor) persistence.Store { return faultyStore{s, around} }

// Blobs intercepts a blob store's calls.
func Blobs(s claimcheck.Store, around Interceptor) claimcheck.Store { return faultyBlobs{s, around} }

func intercept[T any](around Interceptor, c Call, do func() (T, error)) (result T, err error) {
	err = around(c, func() (err error) {
		result, err = do()
		return err
	})
	if err != nil {
		var none T
		return none, err
	}
	return result, nil
}

type faultyTransport struct {
	transport.Transport
	around Interceptor
}

func (f faultyTransport) Send(ctx context.Context, msgs []transport.Message) error {
	return f.around(Call{Name: "send", Messages: msgs}, func() error { return f.Transport.Send(ctx, msgs) })
}

func (f faultyTransport) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	receiver, err := f.Transport.Listen(ctx, queue, o)
	return faultyReceiver{receiver, f.around}, err
}

type faultyReceiver struct {
	transport.Receiver
	around Interceptor
}

func (f faultyReceiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	call := Call{Name: "receive", Ended: ctx.Done(), received: new(int)}
	batch, err := intercept(f.around, call, func() ([]transport.Delivery, error) {
		batch, err := f.Receiver.Receive(ctx, limit, wait)
		*call.received = len(batch)
		return batch, err
	})
	for i := range batch {
		batch[i].Lease = faultyLease{batch[i].Lease, f.around}
	}
	return batch, err
}

type faultyLease struct {
	transport.Lease
	around Interceptor
}

func (f faultyLease) Renew(ctx context.Context) (time.Time, error) {
	return intercept(f.around, Call{Name: "renew"}, func() (time.Time, error) { return f.Lease.Renew(ctx) })
}

func (f faultyLease) Ack(ctx context.Context) error {
	return f.around(Call{Name: "ack", Acks: 1}, func() error { return f.Lease.Ack(ctx) })
}

func (f faultyLease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	return f.around(Call{Name: "requeue", Body: body}, func() error { return f.Lease.Requeue(ctx, body, delay) })
}

type faultyStore struct {
	persistence.Store
	around Interceptor
}

func (f faultyStore) Get(ctx context.Context, p persistence.Partition, key string) (persistence.Row, error) {
	return intercept(f.around, Call{Name: "get"}, func() (persistence.Row, error) { return f.Store.Get(ctx, p, key) })
}

func (f faultyStore) List(ctx context.Context, p persistence.Partition, from, to string, limit int) ([]persistence.Row, error) {
	return intercept(f.around, Call{Name: "list"}, func() ([]persistence.Row, error) { return f.Store.List(ctx, p, from, to, limit) })
}

func (f faultyStore) Write(ctx context.Context, p persistence.Partition, ops []persistence.Op) ([]persistence.Version, error) {
	return intercept(f.around, Call{Name: "write", Ops: ops}, func() ([]persistence.Version, error) { return f.Store.Write(ctx, p, ops) })
}

type faultyBlobs struct {
	claimcheck.Store
	around Interceptor
}

func (f faultyBlobs) Put(ctx context.Context, k claimcheck.Key, r io.Reader) error {
	return f.around(Call{Name: "put"}, func() error { return f.Store.Put(ctx, k, r) })
}

func (f faultyBlobs) Open(ctx context.Context, k claimcheck.Key) (io.ReadCloser, error) {
	return intercept(f.around, Call{Name: "open"}, func() (io.ReadCloser, error) { return f.Store.Open(ctx, k) })
}

func (f faultyBlobs) Delete(ctx context.Context, k claimcheck.Key) error {
	return f.around(Call{Name: "delete"}, func() error { return f.Store.Delete(ctx, k) })
}
