package admin

import (
	"context"

	"github.com/sagabus/sagabus/internal/ops/control"
)

// AbortSaga does what a step's Abort would: the run takes no more steps, and its undo
// messages are sent. It does not wait for them. A step that is running has no
// effect. Repeating the call does nothing, and a run that has ended otherwise gives [ErrInvalid].
func (c *Client) AbortSaga(ctx context.Context, service, saga, key, reason string) error {
	return c.end(ctx, control.Order{Ending: control.Abort, Service: service, Saga: saga, Key: key, Reason: reason})
}

// TerminateSaga ends a run now and sends no more undo messages, also if it is stuck
// compensating. Its key is then free for a new run. Otherwise it is like [Client.AbortSaga].
func (c *Client) TerminateSaga(ctx context.Context, service, saga, key, reason string) error {
	return c.end(ctx, control.Order{Ending: control.Terminate, Service: service, Saga: saga, Key: key, Reason: reason})
}

// EraseSaga terminates a key's run if need be, and deletes the data, stored sends, aliases,
// history and poison messages of all its runs. The key and the ids of its messages stay for
// the retention period, so that a late copy of a starter does not bring it back. A SQLite
// file is rewritten, during which other writes wait. After an error, call it again.
func (c *Client) EraseSaga(ctx context.Context, service, saga, key string) error {
	return c.end(ctx, control.Order{Ending: control.Erase, Service: service, Saga: saga, Key: key})
}

func (c *Client) end(ctx context.Context, o control.Order) error {
	_, err := c.controller.End(ctx, o)
	return err
}
