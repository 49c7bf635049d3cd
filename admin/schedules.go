package admin

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

// Schedule is a recurring message, as handlers.Recurring declares it. It may gain fields.
type Schedule struct {
	Service string `json:"service"`
	Name    string `json:"name"`
	// Spec and CatchUp are those in force, which during a deploy are the newer build's.
	Spec    string `json:"spec"`
	CatchUp bool   `json:"catchUp"`
	// Status is "active", "overdue" if a running process fails to send a message, "paused",
	// "stopped" if no process of the service runs, or "removed" if it runs without the schedule.
	Status string `json:"status"`
	// Last is the latest due time that was sent, and zero before the first. Next lies in the
	// past while a message is owed, and is zero for a removed schedule.
	Last time.Time `json:"last,omitzero"`
	Next time.Time `json:"next,omitzero"`
}

// Schedules returns those of the given services or, given none, of all, sorted by service
// and name. A removed schedule is listed for the retention period.
func (c *Client) Schedules(ctx context.Context, services ...string) ([]Schedule, error) {
	if err := cmp.Or(c.backend.Err, c.backend.NeedStore()); err != nil {
		return nil, err
	}
	known, err := recurring.Services(ctx, c.backend)
	if err != nil {
		return nil, err
	}
	chosen := make([]string, len(services))
	for i, service := range services {
		// It is no mistake to ask about a service with no schedule, but a misspelt name is.
		if chosen[i] = names.Fold(service); !slices.Contains(known, chosen[i]) {
			if _, err := c.inspector.Services(ctx, service); err != nil {
				return nil, err
			}
		}
	}
	schedules := []Schedule{}
	for _, service := range known {
		if len(chosen) > 0 && !slices.Contains(chosen, service) {
			continue
		}
		entries, err := recurring.List(ctx, c.backend, service)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			schedules = append(schedules, Schedule{Service: service, Name: e.Name, Spec: e.Spec, CatchUp: e.CatchUp, Status: string(e.Status), Last: e.Last, Next: e.Next})
		}
	}
	return schedules, nil
}

// FireSchedule has a service send a schedule's message for a due time, which counts in whole
// seconds. It returns the message's id once the request is in the service's queue, where it
// waits like any message. The regular times stay as they are.
//
// The id is that of the regular message for that time. So within the retention period, sagas
// and transactional handlers take a due time once, and a plain handler runs each time. A zero
// time means now: each such call is new work.
func (c *Client) FireSchedule(ctx context.Context, service, name string, due time.Time) (id string, err error) {
	schedules, err := c.Schedules(ctx, service)
	if err != nil {
		return "", err
	}
	i := slices.IndexFunc(schedules, func(s Schedule) bool { return s.Name == names.Fold(name) })
	if i < 0 {
		return "", inspect.NotFound("%s has no schedule %.100q: `sagabus schedules` lists them", names.Fold(service), name)
	}
	s := schedules[i]
	if s.Status == string(recurring.Removed) {
		return "", inspect.Invalid("%s runs without the schedule %s, so nothing can make its message: deploy a build that has it", s.Service, s.Name)
	}
	if due.IsZero() {
		due = time.Now()
	}
	return recurring.Fire(ctx, c.backend, s.Service, s.Name, due.Truncate(time.Second))
}
