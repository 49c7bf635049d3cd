package servicebus

import (
	"cmp"
	"context"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/messaging/azservicebus"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/transport"
)

const (
	// freeUnlocks is how often a message goes back by unlocking it. The broker counts
	// each time, and a queue that someone else made gives up after 10 by default.
	freeUnlocks = 2
	settleTries = 4
)

type lease struct {
	receiver *receiver
	entity   entity
	link     *azservicebus.Receiver
	message  *azservicebus.ReceivedMessage
	content  transport.Delivery
	// wasKept means that content is newer than the message in the queue.
	wasKept bool
	// expiry ends a lease that is shorter than the queue's lock. receiver.mu guards it.
	expiry *time.Timer
}

func (l *lease) delivery() transport.Delivery {
	d := l.content
	d.Lease = l
	return d
}

// token is the message without its link, which makes the SDK settle it over the
// current connection. Given a message from a dead one, the SDK would close the
// new connection, and with it every other lock, on each of its retries.
func (l *lease) token() *azservicebus.ReceivedMessage {
	return &azservicebus.ReceivedMessage{LockToken: l.message.LockToken}
}

// extend starts the lease anew, and reports whether it is still held. The lock's
// length belongs to the queue, so a timer unlocks the message if the lease is shorter.
func (l *lease) extend() (isHeld bool) {
	r := l.receiver
	r.mu.Lock()
	defer r.mu.Unlock()
	if _, isHeld = r.held[l]; !isHeld {
		return false
	}
	if l.expiry != nil {
		l.expiry.Stop()
	}
	l.content.Until = valueOf(l.message.LockedUntil)
	length := max(r.options.Lease, shortestLock)
	if end := time.Now().Add(length); r.options.Lease > 0 && end.Before(l.content.Until) {
		l.content.Until, l.expiry = end, time.AfterFunc(length, l.expire)
	}
	return true
}

func (l *lease) expire() {
	if l.release() {
		_ = l.unlock(l.receiver.life) // the lock also ends by itself
	}
}

// release ends the lease but not the lock, and reports whether it was still held.
func (l *lease) release() (wasHeld bool) {
	l.receiver.mu.Lock()
	defer l.receiver.mu.Unlock()
	_, wasHeld = l.receiver.held[l]
	l.forget()
	return wasHeld
}

// forget is release for a caller that holds receiver.mu.
func (l *lease) forget() {
	delete(l.receiver.held, l)
	if l.expiry != nil {
		l.expiry.Stop()
	}
}

// call makes a request about the lock, and ends the lease if the lock has ended.
func (l *lease) call(settles bool, request func() error) error {
	r := l.receiver
	r.mu.Lock()
	_, held := r.held[l]
	r.mu.Unlock()
	if !held {
		return transport.ErrLeaseLost
	}
	err := request()
	lost := hasCode(err, azservicebus.CodeLockLost) || hasCode(err, azservicebus.CodeClosed) || isMissing(err)
	if lost || settles && err == nil {
		l.release()
	}
	if lost {
		return transport.ErrLeaseLost
	}
	return queueError(r.queue, err)
}

// settle repeats a settlement that has no outcome yet. After a busy broker's refusal,
// the SDK pauses for 4, 12 and 28 seconds whatever its options say, which can outlast
// the lock. Earlier tries keep running, since they may only be slow.
func settle(ctx context.Context, request func(context.Context) error) (failure error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	pauses := backoff.Policy{First: 400 * time.Millisecond, Longest: 2 * time.Second}
	outcomes := make(chan error, settleTries)
	try := func() { outcomes <- request(ctx) }
	go try()
	for started, ended := 1, 0; ended < started; {
		select {
		case err := <-outcomes:
			if err == nil {
				return nil
			}
			// A try finds the lock gone if another has just succeeded, so wait a little for that one.
			failure = cmp.Or(failure, err)
			ended++
		case <-time.After(pauses.Pause(started)):
			if failure != nil {
				return failure
			}
			if started < settleTries {
				started++
				go try()
			}
		}
	}
	return failure
}

func (l *lease) unlock(ctx context.Context) error {
	return settle(ctx, func(ctx context.Context) error { return l.link.AbandonMessage(ctx, l.token(), nil) })
}

func (l *lease) Renew(ctx context.Context) (time.Time, error) {
	if err := l.call(false, func() error { return l.link.RenewMessageLock(ctx, l.message, nil) }); err != nil {
		return time.Time{}, err
	}
	if !l.extend() {
		return time.Time{}, transport.ErrLeaseLost
	}
	return l.content.Until, nil
}

func (l *lease) Ack(ctx context.Context) error {
	return l.call(true, func() error {
		return settle(ctx, func(ctx context.Context) error { return l.link.CompleteMessage(ctx, l.token(), nil) })
	})
}

func (l *lease) Requeue(ctx context.Context, body []byte, delay time.Duration) error {
	if delay <= 0 {
		l.receiver.refusePushes()
	}
	if body == nil && delay <= 0 && !l.wasKept && (l.entity.deadLetters || l.message.DeliveryCount <= freeUnlocks) {
		return l.call(true, func() error { return l.unlock(ctx) })
	}
	if body == nil {
		body = l.content.Body // of any size, since the broker's limit may be higher
	} else if err := checkSize(body); err != nil {
		return queueError(l.receiver.queue, err)
	}
	m := prepare(copyOf(l.message, l.content), body, delay)
	err := l.replace(ctx, m)
	if isFull(err) {
		return l.keep(m)
	}
	return err
}

// replace sends a copy and then removes the original, since the SDK has no transactions.
func (l *lease) replace(ctx context.Context, m outgoing) error {
	// The renewal shows that the message is still ours, and keeps it so while the copy goes out.
	if _, err := l.Renew(ctx); err != nil {
		return err
	}
	r := l.receiver
	m.mustExist = !l.entity.deadLetters
	if r.namespace.sendCreating(ctx, r.queue, []*outgoing{&m}); m.err != nil {
		return queueError(r.queue, m.err)
	}
	return l.Ack(ctx)
}
