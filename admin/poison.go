package admin

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
)

// PoisonQuery selects poison messages. Zero fields select all.
type PoisonQuery struct {
	Service string
	IDs     []string
	// Error and Type are parts of the text, in any case.
	Error, Type   string
	CorrelationID string
	// Limit bounds the messages that are read from each poison queue.
	Limit int
}

// PoisonMessage is a message that has used up its attempts. It may gain fields.
type PoisonMessage struct {
	ID, Type, CorrelationID string
	// Service is where it failed, and where a retry sends it.
	Service, Handler, Error string
	Attempts                int
	FailedAt                time.Time
	// IsUndo means that a saga's compensation waits for it.
	IsUndo bool

	listed inspect.Message
}

// PoisonList is the result of a look at poison queues.
type PoisonList struct {
	// Messages has the latest failure first.
	Messages []PoisonMessage
	// Unseen counts those past the limit, or held by another reader of the queue.
	Unseen int
}

// ListPoison returns the selected poison messages, and leaves them in their queues.
func (c *Client) ListPoison(ctx context.Context, q PoisonQuery) (PoisonList, error) {
	if q.Limit < 0 {
		return PoisonList{}, inspect.Invalid("the limit is %d: pass a positive one, or zero for none", q.Limit)
	}
	s := inspect.Selector{IDs: q.IDs, Error: q.Error, Type: q.Type, CorrelationID: q.CorrelationID, ReadLimit: q.Limit}
	if q.Service != "" {
		s.Services = []string{q.Service}
	}
	listing, err := c.inspector.Poison(ctx, s, nil)
	if err != nil {
		return PoisonList{}, err
	}
	list := PoisonList{Messages: make([]PoisonMessage, len(listing.Messages)), Unseen: listing.Unseen}
	for i, m := range listing.Messages {
		list.Messages[i] = PoisonMessage{
			ID: m.ID, Type: m.Type, CorrelationID: m.CorrelationID, Service: m.Service, IsUndo: m.IsUndo, listed: m,
			Handler: m.Failure.Handler, Error: m.Failure.Error, Attempts: m.Failure.Attempts, FailedAt: m.Failure.Time,
		}
	}
	return list, nil
}

// PoisonBody returns the body of a listed message, from the blob store if it is there.
func (c *Client) PoisonBody(ctx context.Context, m PoisonMessage) ([]byte, error) {
	listed, err := asListed([]PoisonMessage{m})
	if err != nil {
		return nil, err
	}
	detail, err := c.inspector.Open(ctx, listed[0])
	if err == nil && detail.BodyError != "" {
		err = errors.New(detail.BodyError)
	}
	return detail.Body(), err
}

// RetryOption configures [Client.RetryPoison].
type RetryOption func(*retrying)

type retrying struct{ isForced bool }

// Force also retries what the command would ask about: a message whose saga has ended,
// so that nothing would undo its effect, and one older than the retention period, which
// a saga may take twice.
func Force() RetryOption { return func(r *retrying) { r.isForced = true } }

// RetryPoison sends listed messages back to their services with fresh attempts, and
// returns how many. Those that need [Force] stay, and give [ErrInvalid] once the others
// are sent. If the process dies meanwhile, a message can be repeated and cannot be lost.
func (c *Client) RetryPoison(ctx context.Context, messages []PoisonMessage, opts ...RetryOption) (int, error) {
	var r retrying
	for _, opt := range opts {
		opt(&r)
	}
	listed, err := asListed(messages)
	if err != nil {
		return 0, err
	}
	listed = slices.DeleteFunc(listed, func(m inspect.Message) bool { return m.IsStale && !r.isForced })
	outcome, err := repair.Retry(ctx, c.inspector, listed, repair.Options{IncludeEnded: r.isForced})
	if stale := len(messages) - len(listed); stale+outcome.Ended > 0 {
		err = errors.Join(err, inspect.Invalid("not retried: %s older than the retention period, and %d of sagas that have ended; delete them, or pass admin.Force",
			inspect.Count(stale, "message"), outcome.Ended))
	}
	return outcome.Done, err
}

// DeletePoison removes listed messages for good, with their blobs, and returns how many.
func (c *Client) DeletePoison(ctx context.Context, messages []PoisonMessage) (int, error) {
	listed, err := asListed(messages)
	if err != nil {
		return 0, err
	}
	outcome, err := repair.Delete(ctx, c.inspector, listed, repair.Options{})
	return outcome.Done, err
}

func asListed(messages []PoisonMessage) ([]inspect.Message, error) {
	listed := make([]inspect.Message, len(messages))
	for i, m := range messages {
		if listed[i] = m.listed; m.listed.Ref == "" {
			return nil, inspect.Invalid("the message %.80q was not listed: pass messages as ListPoison returned them", m.ID)
		}
	}
	return listed, nil
}
