package servicebus

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"
	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/transport"
)

const (
	maxBatch       = 1000
	maxIdleSenders = 256
	queuesAtOnce   = 16
)

type outgoing struct {
	message   *azservicebus.Message
	mustExist bool
	err       error
}

func (m *outgoing) isScheduled() bool { return m.message.ScheduledEnqueueTime != nil }

func checkSize(body []byte) error {
	if len(body) > maxBytes {
		return fmt.Errorf("%w: %d bytes, at most %d", transport.ErrTooLarge, len(body), maxBytes)
	}
	return nil
}

// prepare gives a message its body, due time and a fresh id. A queue that
// detects duplicates would silently drop a copy with the id of its original.
func prepare(m *azservicebus.Message, body []byte, delay time.Duration) outgoing {
	m.Body, m.MessageID, m.ScheduledEnqueueTime = body, new(rand.Text()), nil
	if delay > 0 {
		m.ScheduledEnqueueTime = new(time.Now().Add(delay).Add(time.Millisecond)) // the wire rounds down
	}
	return outgoing{message: m}
}

func (n *namespace) Send(ctx context.Context, msgs []transport.Message) error {
	all, byQueue := make([]outgoing, len(msgs)), map[string][]*outgoing{}
	for i, m := range msgs {
		all[i] = prepare(&azservicebus.Message{}, m.Body, m.Delay)
		all[i].mustExist = m.MustExist
		if all[i].err = cmp.Or(checkSize(m.Body), checkName(m.Queue)); all[i].err == nil {
			byQueue[m.Queue] = append(byQueue[m.Queue], &all[i])
		}
	}
	var sending errgroup.Group
	sending.SetLimit(queuesAtOnce)
	for queue, messages := range byQueue {
		sending.Go(func() error {
			n.sendCreating(ctx, queue, messages)
			return nil
		})
	}
	_ = sending.Wait() // outcomes are kept by message
	outcomes := make(transport.BatchError, len(msgs))
	for i := range all {
		outcomes[i] = queueError(msgs[i].Queue, all[i].err)
	}
	return outcomes.OrNil()
}

// sendCreating sends first and creates the queue only if that finds none, so
// an account without the Manage right can use queues that exist.
func (n *namespace) sendCreating(ctx context.Context, queue string, messages []*outgoing) {
	// A link that was made before may be to a queue that has since been made anew.
	if cached := n.send(ctx, queue, messages); cached {
		n.send(ctx, queue, withoutQueue(messages, true))
	}
	if messages = withoutQueue(messages, false); len(messages) == 0 {
		return
	}
	err := n.createFor(ctx, queue, transport.ListenOptions{}, func() bool {
		n.send(ctx, queue, messages)
		messages = withoutQueue(messages, false)
		return len(messages) > 0
	})
	setOutcome(messages, err)
}

// withoutQueue returns the messages whose queue was missing.
func withoutQueue(messages []*outgoing, evenMustExist bool) (found []*outgoing) {
	for _, m := range messages {
		if isMissing(m.err) && (evenMustExist || !m.mustExist) {
			found = append(found, m)
		}
	}
	return found
}

func setOutcome(messages []*outgoing, err error) {
	for _, m := range messages {
		m.err = err
	}
}

// send records each message's outcome, and tells whether it used an old link.
func (n *namespace) send(ctx context.Context, queue string, messages []*outgoing) (cached bool) {
	if len(messages) == 0 {
		return false
	}
	s, cached, err := n.borrowSender(queue)
	if err != nil {
		setOutcome(messages, err)
		return false
	}
	// The SDK copies the first message's due time onto its whole batch. So messages
	// with a delay and those without one never share a batch.
	messages = slices.Concat(
		slices.DeleteFunc(slices.Clone(messages), (*outgoing).isScheduled),
		slices.DeleteFunc(slices.Clone(messages), func(m *outgoing) bool { return !m.isScheduled() }))
	for len(messages) > 0 && err == nil {
		var done int
		done, err = s.sendBatch(ctx, messages)
		messages = messages[done:]
	}
	setOutcome(messages, err)
	// The SDK never reopens a link after an error that it takes for fatal.
	n.returnSender(queue, s, err != nil && ctx.Err() == nil)
	return cached
}

type sender struct {
	*azservicebus.Sender
	users int // guarded by namespace.mu
	// opening admits one call at a time to the request that opens the link. The
	// SDK opens one for each concurrent caller, and closes only the last.
	opening chan struct{}
}

func (s *sender) newBatch(ctx context.Context) (*azservicebus.MessageBatch, error) {
	select {
	case s.opening <- struct{}{}:
		defer func() { <-s.opening }()
		return s.NewMessageBatch(ctx, nil)
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// sendBatch deals with the leading messages that fit one request, and tells how
// many they were.
func (s *sender) sendBatch(ctx context.Context, messages []*outgoing) (int, error) {
	batch, err := s.newBatch(ctx)
	if err != nil {
		return 0, err
	}
	for _, m := range messages[:min(len(messages), maxBatch)] {
		if m.isScheduled() != messages[0].isScheduled() {
			break
		}
		if err = batch.AddMessage(m.message, nil); err != nil {
			break
		}
	}
	added := int(batch.NumMessages())
	if added == 0 && errors.Is(err, azservicebus.ErrMessageTooLarge) {
		// A batch holds 1 MB at most, and the Premium tier takes larger messages alone.
		if err = s.SendMessage(ctx, messages[0].message, nil); errors.Is(err, azservicebus.ErrMessageTooLarge) {
			err = fmt.Errorf("%w, with its properties", transport.ErrTooLarge)
		} else if err != nil {
			return 0, err
		}
	}
	if added == 0 {
		messages[0].err = err
		return 1, nil
	}
	if err := s.SendMessageBatch(ctx, batch, nil); err != nil {
		return 0, err
	}
	setOutcome(messages[:added], nil)
	return added, nil
}

func (n *namespace) borrowSender(queue string) (s *sender, cached bool, err error) {
	n.mu.Lock()
	defer n.mu.Unlock()
	if s, cached = n.senders[queue]; !cached {
		link, err := n.client.NewSender(queue, nil)
		if err != nil {
			return nil, false, err
		}
		s = &sender{Sender: link, opening: make(chan struct{}, 1)}
		n.senders[queue] = s
	}
	s.users++
	return s, cached, nil
}

// returnSender closes a sender that is no longer wanted after its last user.
func (n *namespace) returnSender(queue string, s *sender, broken bool) {
	var unused []*sender
	n.mu.Lock()
	if broken && n.senders[queue] == s {
		delete(n.senders, queue)
	}
	// Reply queues come and go, and each would keep its link for good.
	for name, other := range n.senders {
		if len(n.senders) <= maxIdleSenders {
			break
		}
		if other.users == 0 {
			delete(n.senders, name)
			unused = append(unused, other)
		}
	}
	if s.users--; s.users == 0 && n.senders[queue] != s {
		unused = append(unused, s)
	}
	n.mu.Unlock()
	for _, s := range unused {
		closeLink(s)
	}
}
