package sendonly

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"reflect"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/worker"
)

var (
	// ErrRequestFailed reports a request that went to the poison queue or expired.
	// The error that wraps it names the service and the reason.
	ErrRequestFailed = errors.New("the request failed")
	// ErrClosed reports a request on a client that is closed.
	ErrClosed = errors.New("the client is closed")
)

// Request sends a message and returns the first reply, which must be an R or,
// for a [bus.Raw], anything. It waits until the context ends, or fails with
// [ErrRequestFailed]. Giving up does not withdraw the request. All requests of a
// client share one temporary queue, which goes when it has been idle for a while.
func Request[R any](ctx context.Context, c *Client, msg any, service string, opts ...bus.Option) (reply R, err error) {
	for reply, err := range ask[R](ctx, c, func(b *bus.Bus) error { return b.Send(msg, service, opts...) }) {
		return reply, err
	}
	return reply, fmt.Errorf("no reply came from %s: %w", service, ctx.Err())
}

// Gather publishes a message when the loop begins, and yields the subscribers'
// replies as they come, or an [ErrRequestFailed] for one that failed. It ends with
// the context, or after an error in publishing.
func Gather[R any](ctx context.Context, c *Client, msg any, topic string, opts ...bus.Option) iter.Seq2[R, error] {
	return ask[R](ctx, c, func(b *bus.Bus) error { return b.Publish(msg, topic, opts...) })
}

// Close deletes the client's reply queue, if it has one, and fails the requests
// that still wait. It leaves the back end open, and plain sends go on working.
func (c *Client) Close() error { return c.replies.close() }

func ask[R any](ctx context.Context, c *Client, add func(*bus.Bus) error) iter.Seq2[R, error] {
	return func(yield func(R, error) bool) {
		var none R
		w, err := c.sendRequest(ctx, add)
		if err != nil {
			yield(none, err)
			return
		}
		defer c.replies.forget(w)
		seen := map[string]bool{}
		for {
			select {
			case a := <-w.answers:
				identity := a.envelope.Identity()
				if !seen[identity] && !yield(decodeAnswer[R](a)) {
					return
				}
				seen[identity] = true
			case <-w.gone:
				yield(none, ErrClosed)
				return
			case <-ctx.Done():
				return
			}
		}
	}
}

func (c *Client) sendRequest(ctx context.Context, add func(*bus.Bus) error) (*waiter, error) {
	s, err := c.build(ctx, add)
	if err != nil {
		return nil, err
	}
	e := s.Envelope
	if e.ReplyTo != "" {
		return nil, errors.New("the reply to a request comes to the client's own queue: drop bus.WithReplyTo")
	}
	w, err := c.replies.await(ctx, e.ID)
	if err != nil {
		return nil, err
	}
	e.ReplyTo, e.Receipt, e.CorrelationID = w.queue, envelope.ReceiptOnFailure, e.ID
	if err := c.dispatch(ctx, s)[0]; err != nil {
		c.replies.forget(w)
		return nil, err
	}
	return w, nil
}

func decodeAnswer[R any](a answer) (reply R, err error) {
	if a.err != nil {
		return reply, a.err
	}
	if a.envelope.Type == envelope.TypeReceipt {
		var receipt envelope.Receipt
		err := json.Unmarshal(a.body, &receipt)
		return reply, errors.Join(fmt.Errorf("%w in %s: %s", ErrRequestFailed, receipt.Service, receipt.Error), err)
	}
	if t := reflect.TypeFor[R](); names.Base(t) != reflect.TypeFor[bus.Raw]() {
		wanted, err := names.Message(t)
		if err != nil {
			return reply, err
		}
		if wanted != a.envelope.Type {
			return reply, fmt.Errorf("the reply is a %.200q, not a %s: ask for that type, or for bus.Raw", a.envelope.Type, wanted)
		}
	}
	return worker.Decode[R](a.envelope, a.body)
}
