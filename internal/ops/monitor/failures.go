package monitor

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/service"
	"github.com/sagabus/sagabus/internal/store/failures"
)

// recordFailures is always on, where there is a store. A temporary service is left
// out, since nobody would be there to tidy up after it.
func recordFailures(r *service.Ready) {
	w := r.Worker
	if !w.Backend.HasStore() || names.IsTemporary(w.Service) {
		return
	}
	w.Failures = failures.NewWriter(w.Backend)
	tidier := &failures.Tidier{Backend: w.Backend, Service: w.Service, PoisonQueue: w.PoisonQueue}
	r.Chores = append(r.Chores, service.Chore{Every: r.Housekeeper.Interval(), Do: func(ctx context.Context) {
		caughtUp := time.Now().Add(-w.Backend.Retention) // a host does not tell
		if loop := r.Loop(); loop != nil {
			caughtUp = loop.CaughtUp()
		}
		if err := tidier.Tidy(ctx, caughtUp); err != nil && ctx.Err() == nil {
			w.Backend.Logger.Warn("old records of failures could not be deleted and will be tried again", "error", err)
		}
	}})
}
