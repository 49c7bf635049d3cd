package servicebus

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/transport"
)

const (
	maxReceive = 1000
	// shortestWait gives the broker time to answer a caller that will not wait.
	shortestWait = 100 * time.Millisecond
	// gatherTime is how long the first message waits for others.
	gatherTime = 5 * time.Millisecond
	// missingPause is how long an optional entity is taken to stay missing.
	missingPause = 5 * time.Second
)

type receiver struct {
	namespace *namespace
	queue     string
	options   transport.ListenOptions
	life      context.Context
	end       context.CancelFunc

	// receiving is held during a Receive, and guards the next two fields.
	receiving sync.Mutex
	sources   []*source
	surplus   []transport.Delivery // when several sources answered at once

	// keptAndDue hands over the messages that waited here because the queue was full.
	keptAndDue chan transport.Delivery
	kept       atomic.Int32

	mu   sync.Mutex
	held map[*lease]struct{}
	// caller is the context of the Receive in progress, and left is closed after it.
	caller context.Context
	left   chan struct{}
}

// source is a link to one entity of the queue.
type source struct {
	entity
	// link receives. settler does all else, so that link can close under held locks.
	link, settler *azservicebus.Receiver
	// hasCredit means that the broker may push more to the link.
	hasCredit bool
	attached  bool
	missingAt time.Time
}

func (n *namespace) Listen(ctx context.Context, queue string, o transport.ListenOptions) (transport.Receiver, error) {
	if err := checkName(queue); err != nil {
		return nil, queueError(queue, err)
	}
	r := &receiver{namespace: n, queue: queue, options: o, held: map[*lease]struct{}{}, keptAndDue: make(chan transport.Delivery)}
	r.life, r.end = context.WithCancel(context.Background())
	for _, e := range entitiesOf(queue) {
		r.sources = append(r.sources, &source{entity: e})
	}
	if err := r.attachAll(ctx); err != nil {
		return nil, errors.Join(queueError(queue, err), r.Close())
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	n.receivers[r] = struct{}{}
	return r, nil
}

// attachAll opens the links that are down. A poison queue need not exist while
// there are dead letters to show.
func (r *receiver) attachAll(ctx context.Context) error {
	usable := func() bool { return slices.ContainsFunc(r.sources, func(s *source) bool { return s.attached }) }
	var missing error
	for _, s := range r.sources {
		if s.attached || usable() && time.Since(s.missingAt) < missingPause {
			continue
		}
		alone := !usable()
		found, err := r.attach(ctx, s)
		if isMissing(err) && !s.deadLetters {
			createErr := r.namespace.createFor(ctx, r.queue, r.options, func() bool {
				found, err = r.attach(ctx, s)
				return isMissing(err)
			})
			err = cmp.Or(createErr, err)
		}
		switch {
		case s.isUnreadable(err):
			missing, s.missingAt = cmp.Or(missing, err), time.Now()
		case err != nil:
			return err
		case s.deadLetters && alone && !found:
			s.detach()
		}
	}
	if usable() {
		return nil
	}
	return missing
}

// attach opens a link by peeking, which needs no Manage right and, unlike a
// receive, reports every failure. It tells whether there is a message.
func (r *receiver) attach(ctx context.Context, s *source) (found bool, err error) {
	if s.settler == nil {
		if s.settler, err = r.namespace.openLink(ctx, s.entity); err != nil {
			return false, err
		}
	}
	if s.link == nil {
		if s.link, err = r.namespace.newLink(s.entity); err != nil {
			return false, err
		}
	}
	messages, err := peekFirst(ctx, s.link)
	if s.attached = err == nil; err != nil && ctx.Err() == nil {
		s.detach()
	}
	return len(messages) > 0, err
}

// detach drops the links, which the SDK does not reopen after a fatal error.
func (s *source) detach() {
	s.dropLink()
	if s.settler != nil {
		closeLink(s.settler)
	}
	s.settler = nil
}

func (s *source) dropLink() {
	if s.link != nil {
		closeLink(s.link)
	}
	s.link, s.hasCredit, s.attached = nil, false, false
}

// refusePushes comes before a message is given back. Unless a caller is waiting
// for it, the broker would push it to a link that is about to close, and it
// would stay locked.
func (r *receiver) refusePushes() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.caller != nil {
		if r.caller.Err() == nil {
			return
		}
		left := r.left
		r.mu.Unlock()
		<-left
		r.mu.Lock()
	}
	for _, s := range r.sources {
		if s.hasCredit {
			s.dropLink()
		}
	}
}

// enter keeps refusePushes away from the links until leave is called.
func (r *receiver) enter(ctx context.Context) (leave func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.caller, r.left = ctx, make(chan struct{})
	return func() {
		r.mu.Lock()
		defer r.mu.Unlock()
		r.caller = nil
		close(r.left)
	}
}

func (r *receiver) Receive(ctx context.Context, limit int, wait time.Duration) ([]transport.Delivery, error) {
	r.receiving.Lock()
	defer r.receiving.Unlock()
	if r.life.Err() != nil {
		return nil, errClosed
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(r.life, cancel)()
	defer r.enter(ctx)()
	limit = min(max(limit, 1), maxReceive)
	if len(r.surplus) == 0 {
		if err := r.attachAll(ctx); err != nil {
			return nil, queueError(r.queue, err)
		}
		if err := r.fetch(ctx, limit, max(wait, shortestWait)); len(r.surplus) == 0 {
			return nil, cmp.Or(ctx.Err(), queueError(r.queue, err))
		}
	}
	limit = min(limit, len(r.surplus))
	deliveries := r.surplus[:limit:limit]
	r.surplus = r.surplus[limit:]
	return deliveries, nil
}

// fetch waits on all sources until one of them answers.
func (r *receiver) fetch(ctx context.Context, limit int, wait time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, wait)
	defer cancel()
	fetched := make([][]transport.Delivery, len(r.sources))
	var due []transport.Delivery
	var fetching errgroup.Group
	fetching.Go(func() error {
		defer cancel()
		due = r.awaitKept(ctx, limit)
		return nil
	})
	for i, s := range r.sources {
		if !s.attached || r.kept.Load() >= maxKept {
			continue
		}
		fetching.Go(func() error {
			defer cancel()
			messages, err := s.link.ReceiveMessages(ctx, limit, &azservicebus.ReceiveMessagesOptions{TimeAfterFirstMessage: gatherTime})
			s.hasCredit = s.hasCredit || len(messages) < limit
			for _, m := range messages {
				fetched[i] = append(fetched[i], r.hold(s, m))
			}
			switch {
			case len(messages) > 0 || ctx.Err() != nil:
			case err == nil:
				s.attached = false // how the SDK reports a lost link
			case s.isUnreadable(err):
				s.detach()
			default:
				s.detach()
				return err
			}
			return nil
		})
	}
	err := fetching.Wait()
	r.surplus = append(due, slices.Concat(fetched...)...)
	return err
}

func (r *receiver) hold(s *source, m *azservicebus.ReceivedMessage) transport.Delivery {
	l := &lease{receiver: r, entity: s.entity, link: s.settler, message: m, content: deliveryOf(m, s.entity)}
	r.mu.Lock()
	r.held[l] = struct{}{}
	r.mu.Unlock()
	l.extend()
	return l.delivery()
}

// Close unlocks what is unsettled, since a lock can be much longer than the
// lease that was asked for. It never fails: locks also end by themselves.
func (r *receiver) Close() error {
	r.end()
	r.receiving.Lock()
	defer r.receiving.Unlock()
	r.refusePushes()
	defer r.enter(r.life)()
	r.mu.Lock()
	held := maps.Clone(r.held)
	for l := range held {
		l.forget()
	}
	r.mu.Unlock()

	ctx, cancel := context.WithTimeout(context.Background(), closeTimeout)
	defer cancel()
	var unlocking errgroup.Group
	unlocking.SetLimit(64)
	for l := range held {
		unlocking.Go(func() error { return l.unlock(ctx) })
	}
	_ = unlocking.Wait()
	for _, s := range r.sources {
		s.detach()
	}
	r.namespace.mu.Lock()
	defer r.namespace.mu.Unlock()
	delete(r.namespace.receivers, r)
	return nil
}
