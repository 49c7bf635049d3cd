package admin

import (
	"context"
	"time"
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
	found, err := c.inspector.Schedules(ctx, services...)
	if err != nil {
		return nil, err
	}
	schedules := make([]Schedule, len(found))
	for i, s := range found {
		schedules[i] = Schedule(s)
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
	return c.controller.FireSchedule(ctx, service, name, due)
}
