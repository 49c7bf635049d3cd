// Package housekeeping deletes what has outlived its retention. It keeps its
// state in the store, so any process of a service can take it up, however
// short its life.
package housekeeping

import (
	"context"
	"encoding/json"
	"errors"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/run/temporary"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Housekeeper keeps house for one service.
type Housekeeper struct {
	Backend *storage.Backend
	Service string
	// PoisonQueue is without the environment's prefix.
	PoisonQueue string
	Resend      ledger.Resend
	// OldestWaiting, if set, returns since when messages have waited outside the queue, or zero.
	OldestWaiting func(context.Context) (time.Time, error)
	// Purges delete marks that are kept outside the store.
	Purges []func(ctx context.Context, k Housekeeper, caughtUp time.Time) error
}

// announcement is a purge that is to come. A handled mark must stay while its
// message can still be delivered. So the cutoff is a time up to which the queue
// was drained, and the purge waits until it is drained to an interval later, for
// the messages that processes held at that moment and may have died with.
type announcement struct {
	Cutoff    time.Time `json:"cutoff"`
	NotBefore time.Time `json:"notBefore"`
	// Waiting is what OldestWaiting said then. Those messages may be on their way by now.
	Waiting time.Time `json:"waiting,omitzero"`
}

// Interval is the least time between two rounds. A round also sweeps temporary queues, so
// their idle time also says how soon marks are purged and a direct call's lost sends leave.
func (k Housekeeper) Interval() time.Duration {
	return max(min(k.Backend.Retention/4, k.Backend.TemporaryIdle, 15*time.Minute), 50*time.Millisecond)
}

// Run calls RunOnce at every interval until the context ends. A run that came any
// sooner would be too early for the purge that the one before announced.
func (k Housekeeper) Run(ctx context.Context, caughtUp func() time.Time) {
	for backoff.Sleep(ctx, k.Backend.Jitter(k.Interval()*5/4)) {
		k.RunOnce(ctx, caughtUp())
	}
}

// RunOnce carries out an announced purge, or announces one if anything is due.
// A host that cannot tell how far its queue is drained passes the zero time, and
// announces nothing. What fails is logged and left for the next run.
func (k Housekeeper) RunOnce(ctx context.Context, caughtUp time.Time) {
	for _, err := range k.round(ctx, caughtUp) {
		if err != nil && ctx.Err() == nil && !errors.Is(err, ledger.ErrBusy) && !storage.IsConflict(err) {
			k.Backend.Logger.Warn("housekeeping failed and will be tried again", "error", err)
		}
	}
}

func (k Housekeeper) round(ctx context.Context, caughtUp time.Time) (errs []error) {
	var waiting time.Time
	if k.OldestWaiting != nil {
		var err error
		if waiting, err = k.OldestWaiting(ctx); err != nil {
			return []error{err}
		}
	}
	if k.Backend.HasStore() {
		errs = append(errs, k.purgeOrAnnounce(ctx, caughtUp, waiting), temporary.Sweep(ctx, k.Backend))
	}
	if !caughtUp.IsZero() {
		caughtUp = earlier(caughtUp, waiting)
	}
	for _, purge := range k.Purges {
		errs = append(errs, purge(ctx, k, caughtUp))
	}
	return errs
}

// earlier passes over a zero time.
func earlier(a, b time.Time) time.Time {
	if a.IsZero() || !b.IsZero() && b.Before(a) {
		return b
	}
	return a
}

func (k Housekeeper) purgeOrAnnounce(ctx context.Context, caughtUp, waiting time.Time) error {
	shards := ledger.All(k.Backend, k.Service)
	record, err := shards[0].Load(ctx, ledger.Housekeeping)
	if err != nil {
		return err
	}
	if !record.Exists() {
		return k.announce(ctx, shards, record, caughtUp, waiting)
	}
	var p announcement
	if caughtUp.IsZero() {
		caughtUp = time.Now()
	}
	if err := record.Decode(&p); err != nil || caughtUp.Before(p.NotBefore) {
		return err
	}
	kept, err := keptSince(ctx, shards[0])
	if err != nil {
		return err
	}
	hold, err := shards[0].Lock(ctx, record, min(4*k.Interval(), time.Minute)+time.Second)
	if err != nil {
		return err
	}
	// Side by side, or a busy service would write faster than this deletes.
	errs := make([]error, len(shards))
	var purges errgroup.Group
	purges.SetLimit(k.Backend.Parallel)
	purge := ledger.Purge{Cutoff: p.Cutoff, Waiting: earlier(earlier(p.Waiting, waiting), kept), Resend: k.Resend, PoisonQueue: k.PoisonQueue}
	for i, shard := range shards {
		purges.Go(func() error {
			if err := shard.Purge(hold.Context(), purge); !errors.Is(err, ledger.ErrBusy) {
				errs[i] = err
			}
			return nil
		})
	}
	_ = purges.Wait() // each shard has its own error
	if ctx.Err() != nil {
		hold.Release(ctx) // the announcement stands for whoever comes next
		return nil
	}
	_, err = shards[0].Write(ctx, hold.End().Delete())
	return errors.Join(append(errs, err)...)
}

func (k Housekeeper) announce(ctx context.Context, shards []ledger.Shard, record ledger.Record, caughtUp, waiting time.Time) error {
	for _, shard := range shards {
		isDue, err := shard.HasDue(ctx, caughtUp)
		if err != nil {
			return err
		}
		if isDue {
			record.Payload, _ = json.Marshal(announcement{Cutoff: caughtUp.UTC(), NotBefore: time.Now().Add(k.Interval()).UTC(), Waiting: waiting})
			_, err := shards[0].Write(ctx, record.Save())
			return err
		}
	}
	return nil
}
