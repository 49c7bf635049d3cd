package rig

import (
	"context"
	"log/slog"
	"slices"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/transport"
)

// patience is how long a condition may take. It is only ever used up by a
// failing test, so it allows for a very slow machine.
const patience = 2 * time.Minute

// Rig is one scenario's place on one back end.
type Rig struct {
	*testing.T
	// Kind names the back end. URL is empty for "memory".
	Kind, URL, StoreURL, Prefix string
	// ServerDir holds the files of the server at URL, if it has any.
	ServerDir string
	// Guard is set on Azurite only.
	Guard *azureguard.Guard
	// Options go to every back end opened from now on.
	Options []backend.Option
	Log     *Log

	open   func([]backend.Option) (*backend.Backend, error)
	shared func() *backend.Backend
}

// Open opens the back end anew, as another process would.
func (r *Rig) Open(opts ...backend.Option) *backend.Backend {
	r.Helper()
	b, err := r.open(slices.Concat([]backend.Option{backend.WithPrefix(r.Prefix), backend.WithLogger(slog.New(r.Log))}, r.Options, opts))
	r.Must(err)
	r.Cleanup(func() { r.Must(b.Close()) })
	return b
}

// Backend returns the back end that the rig's own helpers use.
func (r *Rig) Backend() *backend.Backend { return r.shared() }

// Storage returns the drivers under Backend.
func (r *Rig) Storage() *storage.Backend { return seam.Open(r.Backend()) }

// Container returns a container that polls quickly, and makes five quick attempts.
func (r *Rig) Container(service string, opts ...handlers.Option) *handlers.HandlersContainer {
	return handlers.NewContainer(service, append([]handlers.Option{
		handlers.WithBackend(r.Backend()),
		handlers.WithMaxAttempts(5),
		handlers.WithBackoff(func(int) time.Duration { return 0 }),
		handlers.WithMaxPollInterval(300 * time.Millisecond),
	}, opts...)...)
}

// Start starts containers, and stops them when the scenario ends.
func (r *Rig) Start(containers ...*handlers.HandlersContainer) {
	r.Helper()
	for _, c := range containers {
		r.Must(c.Start(r.Context()))
		r.Cleanup(func() { r.Stop(c) })
	}
}

// Stop drains a container.
func (r *Rig) Stop(c *handlers.HandlersContainer) {
	r.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	r.Must(c.Stop(ctx))
}

// Client returns a send-only client.
func (r *Rig) Client(opts ...sendonly.Option) *sendonly.Client {
	c := sendonly.New(r.Backend(), opts...)
	r.Cleanup(func() { r.Must(c.Close()) })
	return c
}

// Send sends a message from outside.
func (r *Rig) Send(msg any, service string, opts ...bus.Option) {
	r.Helper()
	r.Must(sendonly.New(r.Backend()).Send(r.Context(), msg, service, opts...))
}

// Publish publishes an event from outside.
func (r *Rig) Publish(msg any, topic string, opts ...bus.Option) {
	r.Helper()
	r.Must(sendonly.New(r.Backend()).Publish(r.Context(), msg, topic, opts...))
}

// Enqueue puts bytes into a queue as they are.
func (r *Rig) Enqueue(queue string, body []byte) {
	r.Helper()
	r.Must(r.Storage().Transport.Send(r.Context(), []transport.Message{{Queue: r.Storage().Queue(queue), Body: body}}))
}

// Listen opens a bare receiver. The caller closes it.
func (r *Rig) Listen(queue string, lease time.Duration) transport.Receiver {
	r.Helper()
	// A queue that another process has just made may not take receivers yet.
	receiver, err := r.Storage().Patient().Listen(r.Context(), r.Storage().Queue(queue), transport.ListenOptions{Lease: lease, Prefetch: 1})
	r.Must(err)
	return receiver
}

// Take waits for n messages in a queue, removes them and returns their bytes.
func (r *Rig) Take(queue string, n int) [][]byte {
	r.Helper()
	receiver := r.Listen(queue, time.Minute)
	defer receiver.Close()
	var taken [][]byte
	r.Eventually("messages in "+queue, func() bool {
		batch, err := receiver.Receive(r.Context(), min(n-len(taken), 32), 100*time.Millisecond)
		r.Must(err)
		for _, d := range batch {
			r.Must(d.Lease.Ack(r.Context()))
			taken = append(taken, d.Body)
		}
		return len(taken) == n
	})
	return taken
}

// Depth returns a queue's count, or zero for a missing queue. RabbitMQ counts
// neither delayed nor leased messages.
func (r *Rig) Depth(queue string) int {
	r.Helper()
	counts, err := r.Storage().Transport.Count(r.Context(), r.Storage().Queue(queue))
	if !storage.IsRefusal(err) {
		r.Must(err)
	}
	return counts.Total
}

// Drain waits for a service's queue to empty and stops its container, after
// which a scenario can tell that something did not happen. Await what must happen
// first: a message that is delayed is hidden from Depth on RabbitMQ.
func (r *Rig) Drain(service string, c *handlers.HandlersContainer) {
	r.Helper()
	for {
		r.Eventually("an empty queue "+service, func() bool { return r.Depth(service) == 0 })
		if r.Stop(c); r.Depth(service) == 0 {
			return
		}
		r.Must(c.Start(r.Context()))
	}
}

// Blobs returns the names of the stored blobs, and of the marks of consumed ones.
func (r *Rig) Blobs() (live, consumed []string) {
	r.Helper()
	b := r.Storage()
	all, err := b.Blobs.(claimcheck.Lister).Names(r.Context(), b.Blob("").Container)
	r.Must(err)
	for _, name := range all {
		// An error means that it was replaced or deleted since the listing.
		if content, _ := b.Download(r.Context(), name, 0); bodies.IsConsumed(content) {
			consumed = append(consumed, name)
		} else {
			live = append(live, name)
		}
	}
	return live, consumed
}

// Rows returns the keys of all rows of a service.
func (r *Rig) Rows(service string) (keys []string) {
	r.Helper()
	for _, shard := range ledger.All(r.Storage(), service) {
		r.Must(shard.Pages(r.Context(), "-", "~", func(page []ledger.Record) error {
			for _, record := range page {
				keys = append(keys, record.Key)
			}
			return nil
		}))
	}
	return keys
}

// Eventually waits for a condition.
func (r *Rig) Eventually(what string, holds func() bool) {
	r.Helper()
	for deadline, pause := time.Now().Add(patience), time.Millisecond; !holds(); pause = min(2*pause, 200*time.Millisecond) {
		if time.Now().After(deadline) {
			r.Fatalf("gave up waiting for %s", what)
		}
		time.Sleep(pause)
	}
}

// Must ends the scenario at an error.
func (r *Rig) Must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}
