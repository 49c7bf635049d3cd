package service

import (
	"context"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/transport"
)

// hostedRoundLimit bounds the housekeeping that one hosted message pays for.
const hostedRoundLimit = 5 * time.Second

// Host processes a message from a host's queue. No process of a host is sure to
// stay up, so housekeeping rides along with the messages.
func (r *Ready) Host(ctx context.Context, d transport.Delivery) error {
	r.renewPresence(ctx)
	err := r.Worker.Host(ctx, d)
	r.visitSchedulesBriefly(ctx)
	if r.Flush != nil {
		r.Flush(ctx)
	}
	// A paused service's messages go round, so its queue is not being worked off.
	if err != nil || r.Worker.Pause.Last() {
		return err
	}
	now, due := time.Now(), r.nextRound.Load()
	if r.loop.Load() != nil || now.UnixNano() < due || !r.nextRound.CompareAndSwap(due, now.Add(r.Housekeeper.Interval()).UnixNano()) {
		return nil
	}
	// The queue has been worked off up to about when this message entered it.
	caughtUp := d.EnqueuedAt
	if e, err := envelope.Parse(d.Body); err == nil && caughtUp.IsZero() {
		caughtUp = e.Time
	}
	if caughtUp.After(now) {
		caughtUp = now
	}
	ctx, cancel := context.WithTimeout(ctx, hostedRoundLimit)
	defer cancel()
	r.Housekeeper.RunOnce(ctx, caughtUp)
	r.DoChores(ctx)
	return nil
}

// DoChores does each chore once, for a service whose process belongs to a host.
func (r *Ready) DoChores(ctx context.Context) {
	for _, c := range r.Chores {
		c.Do(ctx)
	}
}

// VisitSchedules sends what is due, for a service whose process belongs to a host.
func (r *Ready) VisitSchedules(ctx context.Context) {
	if len(r.Schedules) == 0 || r.Loop() != nil {
		return
	}
	r.renewPresence(ctx)
	var visits sync.WaitGroup
	for _, s := range r.Schedules {
		visits.Go(func() { s.VisitIfDue(ctx) })
	}
	visits.Wait()
}

// visitSchedulesBriefly lets schedules ride along with a host's messages.
func (r *Ready) visitSchedulesBriefly(ctx context.Context) {
	if len(r.Schedules) > 0 {
		ctx, cancel := context.WithTimeout(ctx, hostedRoundLimit)
		defer cancel()
		r.VisitSchedules(ctx)
	}
}
