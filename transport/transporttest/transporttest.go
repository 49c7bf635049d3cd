// Package transporttest checks a queue driver against the contract of package
// transport.
package transporttest

import (
	"cmp"
	"context"
	"crypto/rand"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/transport"
)

// Options describes how a server differs from the usual. The zero value fits
// most drivers.
type Options struct {
	// ShortestLease is the shortest lease that the server allows. The default
	// is one second.
	ShortestLease time.Duration
	// LeaseEndsWithConnection says that time does not end a lease; closing the
	// receiver does.
	LeaseEndsWithConnection bool
}

const (
	// patience bounds one check. Only a failing check waits it out.
	patience = 90 * time.Second
	// longLease outlasts any check, even on a loaded machine.
	longLease = 2 * time.Minute
	// glance is the wait of one Receive.
	glance = 100 * time.Millisecond
	// clockSlack allows for a server that keeps coarser time than the driver.
	clockSlack = 50 * time.Millisecond
)

// Run checks a driver in parallel subtests, and returns when all have ended.
// Every call of open must reach the same queues; Run closes what it returns.
// Queue names are random, so the server may be shared.
func Run(t *testing.T, open func(t *testing.T) transport.Transport, o Options) {
	o.ShortestLease = cmp.Or(o.ShortestLease, time.Second)
	t.Run("transport", func(t *testing.T) {
		for _, checks := range []map[string]func(*fixture){sendChecks, receiveChecks, leaseChecks, queueChecks, backlogChecks, scanChecks} {
			for name, check := range checks {
				t.Run(name, func(t *testing.T) {
					t.Parallel()
					ctx, cancel := context.WithTimeout(t.Context(), patience)
					defer cancel()
					f := &fixture{T: t, Options: o, ctx: ctx, open: open, tr: open(t)}
					t.Cleanup(func() { f.must(f.tr.Close()) })
					f.queue = f.named("q" + strings.ToLower(rand.Text()[:16]))
					check(f)
				})
			}
		}
	})
}

// fixture is one check's transport and queue.
type fixture struct {
	*testing.T
	Options
	ctx   context.Context
	open  func(t *testing.T) transport.Transport
	tr    transport.Transport
	queue string
}

func (f *fixture) must(err error) {
	f.Helper()
	if err != nil {
		f.Fatal(err)
	}
}

// named returns the name, and removes that queue after the check.
func (f *fixture) named(queue string) string {
	f.Cleanup(func() {
		ctx, cancel := context.WithTimeout(context.Background(), patience)
		defer cancel()
		f.must(f.tr.Delete(ctx, queue))
	})
	return queue
}

func (f *fixture) send(queue string, bodies ...string) {
	f.Helper()
	msgs := make([]transport.Message, len(bodies))
	for i, body := range bodies {
		msgs[i] = transport.Message{Queue: queue, Body: []byte(body)}
	}
	f.must(f.tr.Send(f.ctx, msgs))
}

// receiver is closed by the check, or else after it.
type receiver struct {
	transport.Receiver
	f      *fixture
	closed bool
}

func (f *fixture) listen(queue string) *receiver {
	f.Helper()
	return f.listenWith(queue, transport.ListenOptions{Lease: longLease, Prefetch: 32})
}

func (f *fixture) listenWith(queue string, o transport.ListenOptions) *receiver {
	f.Helper()
	opening, cancel := context.WithCancel(f.ctx)
	defer cancel() // the receiver must outlive this context
	opened, err := f.tr.Listen(opening, queue, o)
	f.must(err)
	r := &receiver{Receiver: opened, f: f}
	f.Cleanup(r.close)
	return r
}

func (r *receiver) close() {
	if !r.closed {
		r.closed = true
		r.f.must(r.Close())
	}
}

func (r *receiver) look(limit int) []transport.Delivery {
	r.f.Helper()
	r.f.must(r.f.ctx.Err())
	got, err := r.Receive(r.f.ctx, limit, glance)
	r.f.must(err)
	if len(got) > limit {
		r.f.Fatalf("Receive returned %d deliveries for a limit of %d", len(got), limit)
	}
	return got
}

func (r *receiver) take(n int) []transport.Delivery {
	r.f.Helper()
	var got []transport.Delivery
	for len(got) < n {
		got = append(got, r.look(n-len(got))...)
	}
	return got
}

func (r *receiver) expect(body string) transport.Delivery {
	r.f.Helper()
	d := r.take(1)[0]
	if string(d.Body) != body {
		r.f.Fatalf("received %.40q (%d bytes), want %.40q (%d bytes)", d.Body, len(d.Body), body, len(body))
	}
	return d
}

func (r *receiver) expectNone(period time.Duration) {
	r.f.Helper()
	for end := time.Now().Add(period); ; {
		if got := r.look(1); len(got) > 0 {
			r.f.Fatalf("received %.40q, want nothing", got[0].Body)
		}
		if time.Now().After(end) {
			return
		}
	}
}

// awaitCounts waits because counts are approximate, and may lag.
func (f *fixture) awaitCounts(queue string, ok func(transport.Counts) bool) {
	f.Helper()
	for {
		counts, err := f.tr.Count(f.ctx, queue)
		f.must(err)
		if ok(counts) {
			return
		}
		select {
		case <-time.After(glance):
		case <-f.ctx.Done():
			f.Fatalf("the counts stay at %+v", counts)
		}
	}
}

func (f *fixture) awaitTotal(queue string, total int) {
	f.Helper()
	f.awaitCounts(queue, func(c transport.Counts) bool { return c.Total == total })
}
