package recurring

import (
	"context"
	"maps"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Status says whether a schedule's ticks are being sent.
type Status string

// The statuses. The command prints them.
const (
	Active Status = "active"
	// Overdue has a live process, which fails to send a tick.
	Overdue Status = "overdue"
	Paused  Status = "paused"
	// Stopped belongs to a service that has no live process.
	Stopped Status = "stopped"
	// Removed belongs to a service that runs without it.
	Removed Status = "removed"
)

// Entry is a schedule as operators see it.
type Entry struct {
	Name, Spec string
	CatchUp    bool
	Status     Status
	// Last is zero before the first tick. Next lies in the past if a tick is owed.
	Last, Next time.Time
}

// Services returns those that have, or lately had, a schedule.
func Services(ctx context.Context, b *storage.Backend) (services []string, err error) {
	from, to := ledger.Under(ledger.Schedule)
	for listed, err := range ledger.Scan(ctx, []ledger.Shard{catalog.Shard(b)}, from, to, ledger.PageSize) {
		if err != nil {
			return nil, err
		}
		services = append(services, ledger.Parts(listed.Key)[1])
	}
	slices.Sort(services)
	return slices.Compact(services), nil
}

// List returns a service's schedules by name. A removed one shows for the retention period.
func List(ctx context.Context, b *storage.Backend, service string) (entries []Entry, err error) {
	u, err := readUsage(ctx, b, service)
	if err != nil {
		return nil, err
	}
	pause, err := catalog.LoadPause(ctx, b, service)
	if err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(u.rows)) {
		if u.absence(name, u.rows[name]) <= b.Retention {
			entries = append(entries, u.entry(name, pause != nil))
		}
	}
	return entries, nil
}

func (u *usage) entry(name string, isPaused bool) Entry {
	r, now := u.rows[name], time.Now()
	e := Entry{Name: name, Spec: r.Spec, CatchUp: r.CatchUp, Status: Active, Last: r.Last}
	var oldestOwed time.Time
	// A spec of a later release is shown without its next time.
	if times, err := r.timetable(ParseSpec); err == nil {
		e.Last, e.Next, oldestOwed = r.Last.In(times.zone), r.pick(times, now, time.Time{}), times.next(r.Through)
		if r.Sending != nil {
			oldestOwed = r.Last
		}
	}
	if r.Last.IsZero() {
		e.Last = time.Time{}
	}
	switch isRun := len(u.live.Definitions(name)) > 0; {
	case !isRun && (u.live.Any() || u.absence(name, r) > catalog.LiveFor):
		e.Status, e.Next = Removed, time.Time{}
	case isPaused:
		e.Status = Paused
	case !isRun:
		e.Status = Stopped
	case !oldestOwed.IsZero() && now.Sub(oldestOwed) > stillLate:
		e.Status = Overdue
	}
	return e
}
