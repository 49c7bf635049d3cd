package jobs

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/dispatch"
)

func (q Queue) findPoisoned(ctx context.Context, id string) (*State, error) {
	s, err := q.find(ctx, id)
	if err == nil && s.Status != Poisoned {
		err = fmt.Errorf("the job %s is %s: %w", id, s.Status, ErrNotPoisoned)
	}
	return s, err
}

// Retry sends a poisoned job's message anew, with a higher count of retries. That
// alone makes the copy in the poison queue harmless.
func (q Queue) Retry(ctx context.Context, id string) error {
	s, err := q.findPoisoned(ctx, id)
	if err == nil {
		err = q.fetch(ctx, &s.Input)
	}
	if err != nil {
		return err
	}
	if s.Input.Data == nil {
		return fmt.Errorf("the input of the job %s could not be kept: retry its message from the poison queue, or delete the job and add it again", id)
	}
	e, err := q.message(ctx, id, s.Retries+1, collect.Raw{Type: s.Type, Body: s.Input.Data}, uniqueKey{})
	if err == nil {
		e.ContentType = s.ContentType
		err = dispatch.To(ctx, q.Backend, q.Name, e)
	}
	if err != nil {
		return err
	}
	if _, err := q.current(ctx, messageInfo{id: id, retries: e.Deferrals, jobHeader: jobHeader{Format: headerFormat}}); err != nil {
		return fmt.Errorf("the job %s is in its queue, but shows as poisoned until a worker takes it: %w", id, err)
	}
	q.removeCopy(ctx, id, s.Retries)
	return nil
}

// Delete forgets a poisoned job and frees its uniqueness key.
func (q Queue) Delete(ctx context.Context, id string) error {
	retries, wasFound := 0, false
	err := untilStored(id, func() error {
		s, err := q.findPoisoned(ctx, id)
		if wasFound && errors.Is(err, ErrNotFound) {
			return nil // the conflict may have been with our own write
		} else if err != nil {
			return err
		}
		retries, wasFound = s.Retries, true
		return q.forget(ctx, s, q.leave(s)...)
	})
	if err == nil {
		q.removeCopy(ctx, id, retries)
	}
	return err
}
