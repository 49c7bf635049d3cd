package jobs

import (
	"context"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
)

// HasJobs reports whether the name is that of a work queue with any job on record.
func (q Queue) HasJobs(ctx context.Context) (bool, error) {
	from, to := ledger.Under(ledger.Job, "s")
	rows, err := ledger.First(ctx, ledger.Tolerant(ledger.All(q.Backend, q.Name)), from, to, 1)
	return len(rows) > 0, err
}

// BeforePurging is the listener of a purge. It forgets the job of a message, which
// would otherwise be pending for ever.
func (q Queue) BeforePurging(ctx context.Context, ending worker.Ending, end func() error) error {
	if err := untilStored(ID(ending.Envelope), func() error { return q.forgetPending(ctx, ending.Envelope) }); err != nil {
		return err
	}
	return end()
}

func (q Queue) forgetPending(ctx context.Context, e *envelope.Envelope) error {
	s, err := q.load(ctx, ID(e))
	if err != nil || !s.exists() || s.Status != Pending || s.Retries > e.Deferrals {
		return err
	}
	// Another copy of the message may be running.
	listing, err := q.shard(s.ID).Load(ctx, s.listingKey())
	if err != nil || listing.IsLocked() {
		return err
	}
	return q.forget(ctx, s, listing.Delete())
}

// forget deletes a job's row together with more operations, and frees its uniqueness key.
func (q Queue) forget(ctx context.Context, s *State, ops ...persistence.Op) error {
	c, err := q.loadClaim(ctx, s.Unique.Key)
	if err != nil {
		return err
	}
	if now := time.Now().UTC(); c.Job == s.ID && now.Before(c.Until) {
		c.Until = now
		ops = append(ops, c.save())
	}
	_, err = q.shard(s.ID).Write(ctx, append(ops, s.record.Delete())...)
	return err
}
