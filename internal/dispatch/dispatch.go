// Package dispatch carries out collected sends. Doing so twice gives the same
// ids and due times, so it can always be repeated.
package dispatch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/bodies"
	"github.com/sagabus/sagabus/internal/collect"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/foreign"
	"github.com/sagabus/sagabus/internal/names"
	"github.com/sagabus/sagabus/internal/sessions"
	"github.com/sagabus/sagabus/internal/spans"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/internal/topics"
	"github.com/sagabus/sagabus/transport"
)

// All dispatches a handler's sends. If any meets an outage, that is the error,
// so that the caller tries again rather than gives up.
func All(ctx context.Context, b *storage.Backend, sends []collect.Send) (refusal error) {
	for _, err := range Each(ctx, b, sends) {
		switch {
		case err == nil || errors.Is(err, ErrTooLate):
		case !storage.IsRefusal(err):
			return err
		default:
			refusal = cmp.Or(refusal, err)
		}
	}
	return refusal
}

// Each dispatches sends and returns the outcome of each.
func Each(ctx context.Context, b *storage.Backend, sends []collect.Send) []error {
	sends, sending := spans.StartSending(ctx, sends)
	outcomes := each(ctx, b, sends)
	sending.End(outcomes)
	return outcomes
}

func each(ctx context.Context, b *storage.Backend, sends []collect.Send) []error {
	if len(sends) == 0 {
		return nil
	}
	d := &batch{Backend: b, sends: sends, outcomes: make([]error, len(sends))}
	// A deferred message is stored before any send can tell someone its token.
	for _, s := range sends {
		if s.Kind != collect.Defer {
			continue
		}
		if err := setAside(ctx, b, s); err != nil {
			return slices.Repeat([]error{err}, len(sends))
		}
	}
	for i := range sends {
		d.outcomes[i] = d.prepare(ctx, i)
	}
	d.enqueue(ctx)
	return d.outcomes
}

// batch turns sends into one call of the transport.
type batch struct {
	*storage.Backend
	sends    []collect.Send
	outcomes []error

	messages []transport.Message
	origins  []origin

	subscriptions map[string][]topics.Subscription
	// brokenSessions keeps a later message from overtaking one that failed.
	brokenSessions map[[2]string]error
}

// origin is what a transport message was made from.
type origin struct {
	send   int
	upload string
}

func (d *batch) prepare(ctx context.Context, i int) error {
	switch s := d.sends[i]; s.Kind {
	case collect.ToService:
		if s.Foreign != nil {
			return d.addForeign(ctx, i)
		}
		return d.add(ctx, i, s.To, s.Envelope)
	case collect.ToTopic:
		return d.publish(ctx, i)
	case collect.Cancel:
		return cancel(ctx, d.Backend, s.Token)
	case collect.Resume:
		return resume(ctx, d.Backend, s.Token)
	case collect.Defer:
		return nil
	default:
		return fmt.Errorf("a stored send of the kind %q needs a newer build", s.Kind)
	}
}

func (d *batch) publish(ctx context.Context, i int) error {
	s := d.sends[i]
	subscriptions, known := d.subscriptions[s.To]
	if !known {
		var err error
		if subscriptions, err = topics.Of(ctx, d.Backend, s.To); err != nil {
			return fmt.Errorf("publishing to %s: %w", s.To, err)
		}
		if d.subscriptions == nil {
			d.subscriptions = map[string][]topics.Subscription{}
		}
		d.subscriptions[s.To] = subscriptions
	}
	for _, subscription := range subscriptions {
		copies, err := subscription.Copies(s.Envelope)
		if err != nil {
			return err
		}
		for _, e := range copies {
			if err := d.add(ctx, i, subscription.Service, e); err != nil {
				return err
			}
		}
	}
	return nil
}

func (d *batch) add(ctx context.Context, i int, service string, e *envelope.Envelope) (err error) {
	if e.Cancellable && !d.HasStore() {
		return d.NeedStore()
	}
	// A retry from the poison queue has had its place in the session.
	if e.Session != "" && e.Failure == nil {
		if e, err = d.appendToSession(ctx, service, e); err != nil {
			return fmt.Errorf("sending to %s: %w", service, err)
		}
	}
	packed, err := bodies.Pack(ctx, d.Backend, e)
	if err != nil {
		return fmt.Errorf("sending %s to %s: %w", e.Type, service, err)
	}
	d.origins = append(d.origins, origin{send: i, upload: packed.Upload})
	d.messages = append(d.messages, messageTo(d.Backend, service, e, packed.Wire))
	return nil
}

func messageTo(b *storage.Backend, service string, e *envelope.Envelope, wire []byte) transport.Message {
	return transport.Message{Queue: b.Queue(service), Body: wire, Delay: b.Hop(time.Until(e.DueAt)), MustExist: names.IsTemporary(service)}
}

func (d *batch) addForeign(ctx context.Context, i int) error {
	s := d.sends[i]
	m, err := foreign.Write(ctx, d.Backend, s)
	if err != nil {
		return fmt.Errorf("sending %s to %s: %w", s.Envelope.Type, s.To, err)
	}
	m.MustExist = names.IsTemporary(s.To)
	d.origins, d.messages = append(d.origins, origin{send: i}), append(d.messages, m)
	return nil
}

func (d *batch) appendToSession(ctx context.Context, service string, e *envelope.Envelope) (*envelope.Envelope, error) {
	session := [2]string{service, e.Session}
	if err := d.brokenSessions[session]; err != nil {
		return nil, err
	}
	notice, err := sessions.Open(d.Backend, service, e.Session).Append(ctx, e)
	if err != nil {
		if d.brokenSessions == nil {
			d.brokenSessions = map[[2]string]error{}
		}
		d.brokenSessions[session] = err
	}
	return notice, err
}

func (d *batch) enqueue(ctx context.Context) {
	for m, err := range d.Enqueue(ctx, d.messages) {
		if err == nil {
			continue
		}
		from, s := d.origins[m], d.sends[d.origins[m].send]
		// After any other error the message may be in its queue, and needs its blob.
		if storage.IsRefusal(err) {
			d.Discard(ctx, from.upload)
		}
		askerIsGone := d.messages[m].MustExist && errors.Is(err, transport.ErrQueueNotFound)
		if askerIsGone && (s.Kind == collect.ToTopic || s.Envelope.InReplyTo != "") {
			continue
		}
		if d.outcomes[from.send] == nil || storage.IsRefusal(d.outcomes[from.send]) {
			d.outcomes[from.send] = fmt.Errorf("sending %s to %s: %w", s.Envelope.Type, d.messages[m].Queue, err)
		}
	}
}

// To dispatches one envelope to a service.
func To(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) error {
	return All(ctx, b, []collect.Send{{Kind: collect.ToService, To: service, Envelope: e}})
}
