// Package handlers runs a service: a [HandlersContainer] reads the service's
// queue and routes each message, by its type, to handlers and sagas.
package handlers

import (
	"context"
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/receive"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/transport"
)

// HandlersContainer is one service. Register everything first, then call Run or
// Start; registering with a container that is in use panics. Any number of
// processes may run the same service, and share its messages.
type HandlersContainer seam.Box[*service.Container]

// NewContainer returns the container of a service, whose queue has the same
// name: 3 to 56 letters, digits and single inner hyphens, folded to lower case.
// A container named "<service>-poison" handles that service's poison messages,
// and one whose name starts with "temporary-" has a queue that goes when it does.
// A %name% in it is a setting. The queue settings of a host.json in the working
// directory replace the defaults, and options win over them.
// Mistakes here and in registrations are reported by Start.
func NewContainer(name string, opts ...Option) *HandlersContainer {
	c := &service.Container{Name: name, Config: service.Defaults()}
	c.ApplySettings()
	o := options{Config: c.Config}
	for _, opt := range opts {
		opt(&o)
	}
	c.Config = o.Config
	o.Watch(c)
	return seam.Wrap[HandlersContainer](c)
}

// Start builds the handlers, stores the subscriptions and begins to receive. It
// reports every wiring mistake at once, and storage that stays unreachable for
// 20 seconds; later outages are waited out. The context bounds only the start,
// and handlers get its values.
func (c *HandlersContainer) Start(ctx context.Context) error { return seam.Open(c).Start(ctx) }

// Stop gives back the messages that are waiting and lets running handlers
// finish. If the context ends first, it cancels them, which spends no attempt,
// and returns the context's error. It closes the back end only if the container
// opened it. On a container that is not in use it does nothing.
func (c *HandlersContainer) Stop(ctx context.Context) error { return seam.Open(c).Stop(ctx) }

// Run starts the container, waits for the context to end, and then drains for
// up to 25 seconds. It returns nil after a clean stop.
func (c *HandlersContainer) Run(ctx context.Context) error {
	if err := c.Start(ctx); err != nil {
		if ctx.Err() != nil && errors.Is(err, ctx.Err()) {
			return nil
		}
		return err
	}
	<-ctx.Done()
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), receive.DrainTime)
	defer cancel()
	return c.Stop(drain)
}

// DeliveryOption passes on what a host knows about a message.
type DeliveryOption func(*delivery)

type delivery transport.Delivery

// WithDequeueCount says how often the host has delivered the message, from 1,
// which is the default. Without it, a message that kills its process is left to
// the host's own limit.
func WithDequeueCount(n int) DeliveryOption {
	return func(d *delivery) { d.Count = max(n, 1) }
}

// WithMessageID passes on the queue's own id of the message, which is the same on
// every delivery. Without it, a message with no envelope is first sent back to
// the queue in one.
func WithMessageID(id string) DeliveryOption {
	return func(d *delivery) { d.ID = id }
}

// WithQueueTimes says when the message entered the host's queue, when it will
// expire there, and when it will be visible again. Zero means unknown.
func WithQueueTimes(inserted, expires, nextVisible time.Time) DeliveryOption {
	return func(d *delivery) { d.EnqueuedAt, d.ExpiresAt, d.Until = inserted, expires, nextVisible }
}

// Handle processes one message, plain or in base64, for a host that reads the
// service's queue itself. It needs no Start. Handle sends retries and waits back
// to the queue and writes poison messages itself, so nil means that the host
// should delete the message, and an error that it should deliver it again. Call
// Stop once the host has made its last call.
func (c *HandlersContainer) Handle(ctx context.Context, raw []byte, opts ...DeliveryOption) error {
	r, err := seam.Open(c).Use(ctx)
	if err != nil {
		return err
	}
	d := transport.Delivery{Count: 1}
	d.Body, d.Encoded = drivers.DecodeIfBase64(raw)
	for _, opt := range opts {
		opt((*delivery)(&d))
	}
	return r.Host(ctx, d)
}

// Invoke handles a message now, in this process, and dispatches what its
// handlers send. It needs no Start. Each handler runs once and its error is
// returned: nothing is retried or poisoned, and a delay or a session is an
// error. With [bus.WithID], repeating a call is safe for sagas. If the process
// dies between a saga's write and its sends, the service's housekeeping sends
// them.
func (c *HandlersContainer) Invoke(ctx context.Context, msg any, opts ...bus.Option) error {
	r, err := seam.Open(c).Use(ctx)
	if err != nil {
		return err
	}
	// It is not an outgoing message, and nobody waits for a reply unless named.
	sender := *r.Worker.Sender
	sender.ReplyTo, sender.Hooks = "", nil
	collector := &collect.Collector{Sender: &sender}
	if err := seam.Wrap[bus.Bus](collector).Send(msg, r.Worker.Service, opts...); err != nil {
		return err
	}
	e := collector.Finish()[0].Envelope
	if !e.DueAt.IsZero() || e.Session != "" {
		return errors.New("a message cannot be invoked with a delay or in a session: send it instead")
	}
	return r.Worker.Invoke(ctx, e)
}

// Stats counts what a container has done since it started. It may gain fields.
type Stats struct {
	// Handled counts messages, and Failures the attempts that failed.
	Handled, Failures int64
	Poisoned, Expired int64
	// Duplicates counts copies that were recognised, and Late the messages that
	// came after their saga had ended.
	Duplicates, Late int64
}

// Stats returns the counts of this process. They stay readable after Stop, and
// begin at zero when the container is started again.
func (c *HandlersContainer) Stats() Stats {
	n := seam.Open(c).Counters()
	if n == nil {
		return Stats{}
	}
	return Stats{
		Handled: n.Handled.Load(), Failures: n.Failures.Load(), Poisoned: n.Poisoned.Load(),
		Expired: n.Expired.Load(), Duplicates: n.Duplicates.Load(), Late: n.Late.Load(),
	}
}
