package workqueue

import (
	"errors"
	"reflect"
	"slices"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// WithLimit holds a rate or a cap over the jobs of all processes that run the queue, as
// [handlers.Limited] does for a handler. It needs a store.
func WithLimit(l handlers.Limit) Option {
	return option("WithLimit", jobQueue, func(s *settings) { s.Limits = append(s.Limits, worker.RouteLimit{Limit: limits.Limit(l)}) })
}

// WithLimitBy is [WithLimit] with one allowance for each key. In is the queue's input type.
func WithLimitBy[In any](l handlers.Limit, key func(In) string) Option {
	decodeJob := func(e *envelope.Envelope, body []byte) (In, error) { return decode[In](e.ContentType, body) }
	return option("WithLimitBy", jobQueue, func(s *settings) { s.Limits = append(s.Limits, worker.LimitBy(limits.Limit(l), decodeJob, key)) })
}

func (s *settings) checkLimits(input reflect.Type) (err error) {
	for _, l := range s.Limits {
		err = errors.Join(err, service.CheckLimit(l, input))
	}
	return err
}

// routeLimits returns the limits for the queue's route, which takes any message and
// decodes it itself.
func (s *settings) routeLimits() []worker.RouteLimit {
	all := slices.Clone(s.Limits)
	for i := range all {
		if all[i].KeyType != nil {
			all[i].KeyType = reflect.TypeFor[bus.Raw]()
		}
	}
	return all
}
