package recurring

import (
	"context"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Definitions returns what a process tells the others about its schedules.
func Definitions(schedules []*Schedule) catalog.Schedules {
	definitions := make(catalog.Schedules, len(schedules))
	for _, s := range schedules {
		definitions[s.Name] = s.definition().String()
	}
	return definitions
}

// Register stores a service's new schedules, and finds out what has become of the others
// while this process was away. It must come before the process says that it is live.
func Register(ctx context.Context, b *storage.Backend, service string, schedules []*Schedule) error {
	if len(schedules) == 0 {
		forgetLast(ctx, b, service)
		return nil
	}
	u, err := readUsage(ctx, b, service)
	if err != nil {
		return fmt.Errorf("reading the schedules: %w", err)
	}
	for _, s := range schedules {
		for err = u.register(ctx, b, s); storage.IsConflict(err); {
			err = u.register(ctx, b, s)
		}
		if err != nil {
			return fmt.Errorf("storing the schedule %s: %w", s.Name, err)
		}
		delete(u.rows, s.Name)
	}
	u.forgetRemoved(ctx, b, service)
	return nil
}

// forgetLast is for a service that has no schedule now. That may need no store, so a
// store that is down does not keep it from starting.
func forgetLast(ctx context.Context, b *storage.Backend, service string) {
	if !b.HasStore() || names.IsTemporary(service) || names.IsPoison(service) {
		return
	}
	ctx, cancel := context.WithTimeout(ctx, time.Second)
	defer cancel()
	b = b.Impatient()
	from, to := ledger.Under(ledger.Schedule, service)
	if rows, err := catalog.Shard(b).List(ctx, from, to, 1); err != nil || len(rows) == 0 {
		return
	}
	if u, err := readUsage(ctx, b, service); err == nil {
		u.forgetRemoved(ctx, b, service)
	}
}

func (u *usage) forgetRemoved(ctx context.Context, b *storage.Backend, service string) {
	for name, r := range u.rows {
		if u.absence(name, r) > b.Retention {
			// The next start tries again.
			if _, err := r.shard.Write(ctx, r.record.Delete()); err == nil {
				_ = r.shard.Remove(ctx, catalog.ScheduleSeenKey(service, name))
			}
		}
	}
}

func (u *usage) register(ctx context.Context, b *storage.Backend, s *Schedule) error {
	r, err := load(ctx, b, s.Service, s.Name)
	if err != nil {
		return err
	}
	switch now := time.Now().UTC(); {
	case !r.record.Exists():
		r.begin(s.definition(), now)
	case len(u.live.Definitions(s.Name)) > 0:
		return nil
	case u.absence(s.Name, r) > catalog.LiveFor:
		b.Logger.Info("a schedule begins anew, since the service has run without it", "schedule", s.Name)
		r.begin(s.definition(), now)
	default:
		r.Resumed = now
	}
	return r.save(ctx)
}

// usage is what the store knows of a service's schedules and of who runs them.
type usage struct {
	rows map[string]*row
	live *catalog.Readers
	// lastRead is when any process was last live, and seen the same for those with each schedule.
	lastRead time.Time
	seen     map[string]time.Time
}

func readUsage(ctx context.Context, b *storage.Backend, service string) (u *usage, err error) {
	u = &usage{rows: map[string]*row{}, seen: map[string]time.Time{}}
	// This comes first, so that a process that starts meanwhile does not pass for one without schedules.
	if u.lastRead, err = catalog.LastRead(ctx, b, service); err != nil {
		return nil, err
	}
	from, to := ledger.Under(ledger.Schedule, service)
	for listed, err := range ledger.Scan(ctx, []ledger.Shard{catalog.Shard(b)}, from, to, ledger.PageSize) {
		if err != nil {
			return nil, err
		}
		if name := ledger.Parts(listed.Key)[2]; listed.Key == rowKey(service, name) {
			u.rows[name], err = decode(b, listed.Record)
		} else {
			var seen time.Time
			err = listed.Decode(&seen)
			u.seen[name] = seen
		}
		if err != nil {
			return nil, err
		}
	}
	u.live, err = catalog.LiveReaders(ctx, b, service)
	return u, err
}

// absence returns how long the service has run without a schedule. That tells one that
// was removed from one whose service was down.
func (u *usage) absence(name string, r *row) time.Duration {
	return max(u.lastRead.Sub(later(u.seen[name], r.Since)), 0)
}
