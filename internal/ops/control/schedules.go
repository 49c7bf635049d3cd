package control

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

// FireSchedule has a service send a schedule's message for a due time, or for now if that is zero.
func (c *Controller) FireSchedule(ctx context.Context, service, name string, due time.Time) (id string, err error) {
	s, err := c.inspector.Schedule(ctx, service, name)
	if err != nil {
		return "", err
	}
	if s.Status == string(recurring.Removed) {
		return "", inspect.Invalid("%s runs without the schedule %s, so nothing can make its message: deploy a build that has it", s.Service, s.Name)
	}
	if due.IsZero() {
		due = time.Now()
	}
	return recurring.Fire(ctx, c.backend, s.Service, s.Name, due.Truncate(time.Second))
}
