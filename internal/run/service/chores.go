package service

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

// Chore is tidying up that a service does beside its housekeeping. It logs what
// fails, and leaves that for the next time.
type Chore struct {
	Every time.Duration
	Do    func(context.Context)
}

func (r *Ready) repeat(ctx context.Context, c Chore) {
	for backoff.Sleep(ctx, r.Worker.Backend.Jitter(c.Every)) {
		c.Do(ctx)
	}
}
