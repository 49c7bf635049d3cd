package functions

import (
	"context"
	"sync"
)

const (
	// schedules names the timer function that sends recurring messages.
	schedules = "sagabus-schedules"
	// everyMinute is a second after each, since the host's timer may be a little early.
	everyMinute = "1 * * * * *"
)

func isTimer(function string) bool { return function == housekeeping || function == schedules }

// visitSchedules sends what is due. A schedule logs its own failures.
func (a *app) visitSchedules(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, housekeepingLimit)
	defer cancel()
	var visits sync.WaitGroup
	for _, f := range a.functions {
		if ready := f.container.Current(); ready != nil {
			visits.Go(func() { ready.VisitSchedules(ctx) })
		}
	}
	visits.Wait()
}
