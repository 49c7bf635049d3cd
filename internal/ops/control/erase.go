package control

import (
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/internal/run/sagas"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/transport"
)

func (c *Controller) addErasure(ctx context.Context, ask *Confirmation, t target) error {
	if t.state == nil {
		if err := c.checkRemains(ctx, t); err != nil {
			return err
		}
	}
	ask.add("The data, the stored sends, the aliases and the history of every run of this key are deleted for good.")
	poisoned, err := c.poisonOf(ctx, t)
	if len(poisoned) > 0 {
		ask.add("That includes %s in poison queues.", inspect.Count(len(poisoned), "message"))
	}
	for _, f := range c.files() {
		ask.add("The file %s is rewritten, and services' writes wait until that is done.", f.Path())
	}
	return err
}

// checkRemains lets an erasure be repeated, and reach a history that has outlived its saga.
func (c *Controller) checkRemains(ctx context.Context, t target) error {
	if isErased, err := t.IsErased(ctx); err != nil || isErased {
		return err
	}
	if records, err := history.Instance(ctx, c.backend, t.Owner, t.Saga, t.ID, 1); err != nil || len(records) > 0 {
		return err
	}
	return t.notFound()
}

func (c *Controller) erase(ctx context.Context, t target) (err error) {
	eraseOthers := func(ctx context.Context) error {
		return errors.Join(c.eraseTimeouts(ctx, t), c.erasePoison(ctx, t), c.eraseHistory(ctx, t))
	}
	if t.state != nil {
		err = t.Erase(ctx, t.state.Run, eraseOthers)
	} else if err = c.checkRemains(ctx, t); err == nil {
		err = errors.Join(t.FinishErasure(ctx), c.erasePoison(ctx, t), c.eraseHistory(ctx, t))
	}
	if errors.Is(err, sagas.ErrStartedAgain) {
		return inspect.Invalid("%s: %w", t.name, err)
	} else if err != nil {
		return err
	}
	for _, f := range c.files() {
		if err := f.Compact(ctx); err != nil {
			return fmt.Errorf("%s is erased, but its data may still be in the file's unused space; erase it again: %w", t.name, err)
		}
	}
	return nil
}

func (c *Controller) files() (files []drivers.File) {
	for _, driver := range []io.Closer{c.backend.Transport, c.backend.Store, c.backend.Blobs} {
		keeper, keeps := driver.(drivers.FileKeeper)
		if keeps && !slices.ContainsFunc(files, func(f drivers.File) bool { return f.Path() == keeper.File().Path() }) {
			files = append(files, keeper.File())
		}
	}
	return files
}

// eraseTimeouts also takes those that were moved or cancelled, which the state has forgotten.
func (c *Controller) eraseTimeouts(ctx context.Context, t target) error {
	w := c.outside(t.Owner)
	return eachDelayed(ctx, c.backend, t.Owner, func(delayed transport.Delayed) error {
		if e, err := envelope.Parse(delayed.Body); err != nil || !worker.IsTimeout(t.Owner, e) || e.To.Saga != t.Saga || e.To.Instance != t.ID {
			return nil
		}
		d, err := takeEarly(ctx, delayed)
		if err == nil {
			err = w.Drop(ctx, d)
		}
		if errors.Is(err, transport.ErrLeaseLost) {
			return nil // it has come due, and the service drops it
		}
		return err
	})
}

// poisonOf lists the poison messages that are for the saga, or that it caused.
func (c *Controller) poisonOf(ctx context.Context, t target) ([]inspect.Message, error) {
	listing, err := c.inspector.Poison(ctx, inspect.Selector{SagaService: t.Owner, SagaName: t.Saga, SagaKey: t.key}, nil)
	if err == nil && listing.Unseen > 0 {
		err = errors.New("someone else is reading a poison queue, which may hold messages of the saga: try again")
	}
	return listing.Messages, err
}

func (c *Controller) erasePoison(ctx context.Context, t target) error {
	poisoned, err := c.poisonOf(ctx, t)
	if err != nil {
		return err
	}
	if _, err := repair.Delete(ctx, c.inspector, poisoned, repair.Options{}); err != nil {
		return err
	}
	return failures.EraseSaga(ctx, t.Backend, failures.Saga{Service: t.Owner, Name: t.Saga, Instance: t.ID})
}

func (c *Controller) eraseHistory(ctx context.Context, t target) error {
	isUsed, err := history.IsUsed(ctx, c.backend)
	if err != nil || !isUsed {
		return err
	}
	return history.Erase(ctx, t.Backend, t.Owner, t.Saga, t.ID)
}
