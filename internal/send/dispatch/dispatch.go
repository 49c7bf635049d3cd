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

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/send/spans"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// All dispatches a handler's sends, and returns the Worst of their outcomes.
func All(ctx context.Context, b *storage.Backend, sends []collect.Send) error {
	return Worst(Each(ctx, b, sends))
}

// Worst puts an outage before a refusal, so that the caller tries again rather
// than gives up.
func Worst(outcomes []error) (refusal error) {
	for _, err := range outcomes {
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
		if d.outcomes[i] = d.prepare(ctx, i); sends[i].Envelope != nil {
			d.holdBack(sends[i].Envelope.Session, d.outcomes[i])
		}
	}
	d.appendToSessions(ctx)
	d.sendLarge(ctx)
	for m, err := range d.Enqueue(ctx, d.messages) {
		d.report(d.origins[m], d.messages[m], err)
	}
	return d.outcomes
}

// batch turns sends into one call of the transport, and one more for each body
// that needs a blob.
type batch struct {
	*storage.Backend
	sends    []collect.Send
	outcomes []error

	messages []transport.Message
	// origins holds, for each message, the index of the send that it was made from.
	origins []int
	large   []largeMessage

	subscriptions map[string][]topics.Subscription
	ordered
}

func (d *batch) prepare(ctx context.Context, i int) error {
	switch s := d.sends[i]; s.Kind {
	case collect.ToService:
		if s.Foreign != nil {
			return d.addForeign(ctx, i)
		}
		warnIfUnread(ctx, d.Backend, s)
		return d.add(ctx, i, s.To, s.Envelope)
	case collect.ToTopic:
		return d.publish(ctx, i)
	case collect.Cancel:
		return cancel(ctx, d.Backend, s.Token)
	case collect.Resume:
		d.appendToSessions(ctx) // the resumed message may be of the same session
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
		if len(subscriptions) == 0 {
			warnOfNoSubscriber(d.Backend, s)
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

func (d *batch) add(ctx context.Context, i int, service string, e *envelope.Envelope) error {
	if e.Cancellable && !d.HasStore() {
		return d.NeedStore()
	}
	ledger.NoteKeyUse(ctx, d.Backend, ledger.InQueue, service)
	// A retry from the poison queue has had its place in the session.
	if e.Session != "" && e.Failure == nil {
		return d.addOrdered(i, service, e)
	}
	if wire := bodies.PackSmall(d.Backend, e); wire != nil {
		d.origins, d.messages = append(d.origins, i), append(d.messages, messageTo(d.Backend, service, e, wire))
	} else {
		d.large = append(d.large, largeMessage{origin: i, service: service, envelope: e})
	}
	return nil
}

func messageTo(b *storage.Backend, service string, e *envelope.Envelope, wire []byte) transport.Message {
	return transport.Message{Queue: b.Queue(service), Body: wire, Delay: b.CapDelay(time.Until(e.DueAt)), MustExist: names.IsTemporary(service)}
}

func (d *batch) addForeign(ctx context.Context, i int) error {
	s := d.sends[i]
	m, err := foreign.Write(ctx, d.Backend, s)
	if err != nil {
		return fmt.Errorf("sending %s to %s: %w", s.Envelope.Type, s.To, err)
	}
	m.MustExist = names.IsTemporary(s.To)
	d.origins, d.messages = append(d.origins, i), append(d.messages, m)
	return nil
}

// report makes the outcome of a message that of its send. An outage wins over a
// refusal, so that the send is tried again.
func (d *batch) report(origin int, m transport.Message, err error) {
	if err == nil {
		return
	}
	s := d.sends[origin]
	askerIsGone := m.MustExist && errors.Is(err, transport.ErrQueueNotFound)
	if askerIsGone && (s.Kind == collect.ToTopic || s.Envelope.InReplyTo != "") {
		return
	}
	if d.outcomes[origin] == nil || storage.IsRefusal(d.outcomes[origin]) {
		d.outcomes[origin] = fmt.Errorf("sending %s to %s: %w", s.Envelope.Type, m.Queue, err)
	}
}

// To dispatches one envelope to a service.
func To(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) error {
	return All(ctx, b, []collect.Send{{Kind: collect.ToService, To: service, Envelope: e}})
}
