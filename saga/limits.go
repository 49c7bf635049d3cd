package saga

import (
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// Limited is [handlers.Limited] for a step. A message waits for the limit before it
// locks its instance, so the instance's other messages go on.
func Limited(l handlers.Limit) StepOption {
	return func(p *worker.Policy) { p.Limits = append(p.Limits, worker.RouteLimit{Limit: limits.Limit(l)}) }
}

// LimitedBy is [handlers.LimitedBy] for a step.
func LimitedBy[M any](l handlers.Limit, key func(M) string) StepOption {
	return func(p *worker.Policy) {
		p.Limits = append(p.Limits, worker.LimitBy(limits.Limit(l), worker.Decode[M], key))
	}
}
