package check

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/jobs"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/send/foreign"
	"github.com/sagabus/sagabus/internal/send/topics"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/transport"
)

// checkBytes checks a message as a queue or a row holds it. Like every check, it returns
// an error only if it could not tell.
func (c *checker) checkBytes(ctx context.Context, place string, d transport.Delivery) error {
	e, err := c.Parse(d)
	if err == nil && e.Type == envelope.TypeUnreadable && e.Source == c.Service {
		// A retry would give this build the bytes that an earlier one could not read.
		if _, d.Body, err = bodies.Open(ctx, c.Backend, e); err != nil {
			c.count(place)
			return c.findUnopened(place, e, e.ID, err)
		}
		d.ID, d.Encoded = e.ID, nil
		e, err = c.Parse(d)
	}
	switch {
	case err != nil:
		c.count(place)
		c.find(place, DoesNotDecode, envelope.TypeUnreadable, d.ID, err)
		return nil
	case e.IsNotice():
		return nil // its messages are checked in the store
	case place == poisoned && e.Failure != nil && cmp.Or(e.Failure.Service, c.Service) != c.Service:
		return nil // another service shares the poison queue
	case c.build.Jobs != nil:
		return c.checkMessage(ctx, place, e, jobs.ID(e))
	}
	return c.checkMessage(ctx, place, e, cmp.Or(e.ID, d.ID))
}

func (c *checker) checkMessage(ctx context.Context, place string, e *envelope.Envelope, example string) error {
	c.count(place)
	if e.Cancellable && c.Backend.HasStore() {
		if isCancelled, err := dispatch.IsCancelled(ctx, c.Backend, c.Service, e); err != nil || isCancelled {
			return err
		}
	}
	takers, noTaker := c.Takers(e)
	switch {
	case c.ForwardTo != "":
	case !bodies.KnowsEncoding(e):
		c.find(place, TooNew, e.Type, example, noTaker)
		return nil
	case noTaker != nil && c.wouldDrop(e):
		return nil
	case noTaker != nil && e.To.Saga != "" && c.build.Saga(e.To.Saga) == nil:
		c.find(place, UnknownSaga, e.To.Saga, example, errUnknownSaga)
		return nil
	case noTaker != nil:
		c.find(place, NoHandler, e.Type, example, noTaker)
		return nil
	case len(takers) == 0:
		return nil
	}
	if foreign.HasFile(e) {
		c.miss(1, "bodies that AFBus keeps in files")
		return nil
	}
	_, body, err := bodies.Open(ctx, c.Backend, e)
	if err != nil {
		return c.findUnopened(place, e, example, err)
	}
	if err := c.fits(e, body); err != nil {
		if saga := c.build.Saga(e.To.Saga); saga == nil || !saga.IsStaleTimeout(ctx, c.Backend, c.Service, e) {
			c.find(place, DoesNotDecode, e.Type, example, err)
		}
	}
	return nil
}

func (c *checker) findUnopened(place string, e *envelope.Envelope, example string, err error) error {
	if errors.Is(err, bodies.ErrConsumed) {
		return nil // it has been handled
	}
	return c.findUnreadable(place, e.Type, example, err)
}

// wouldDrop reports an event that the service no longer asks for.
func (c *checker) wouldDrop(e *envelope.Envelope) bool {
	return e.Topic != "" && c.Backend.HasStore() &&
		!slices.ContainsFunc(c.subscriptions, func(s topics.Subscription) bool { return s.Topic == e.Topic && s.Wants(e.Type) })
}

func (c *checker) fits(e *envelope.Envelope, body []byte) error {
	if c.build.Jobs != nil {
		return c.build.Jobs.Input(e, body)
	}
	if t := c.build.Types[e.Type]; t != nil && len(c.Routes[e.Type]) > 0 {
		return worker.Fits(t, e, body)
	}
	return nil // it is for a handler of raw messages, or one of the bus's own
}
