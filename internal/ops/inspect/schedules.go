package inspect

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/send/recurring"
)

// Schedule is a recurring message. admin.Schedule describes its fields.
type Schedule struct {
	Service string    `json:"service"`
	Name    string    `json:"name"`
	Spec    string    `json:"spec"`
	CatchUp bool      `json:"catchUp"`
	Status  string    `json:"status"`
	Last    time.Time `json:"last,omitzero"`
	Next    time.Time `json:"next,omitzero"`
}

// Schedules returns those of the given services or, given none, of all.
func (in *Inspector) Schedules(ctx context.Context, services ...string) ([]Schedule, error) {
	if err := cmp.Or(in.backend.Err, in.backend.NeedStore()); err != nil {
		return nil, err
	}
	known, err := recurring.Services(ctx, in.backend)
	if err != nil {
		return nil, err
	}
	chosen := make([]string, len(services))
	for i, service := range services {
		// It is no mistake to ask about a service with no schedule, but a misspelt name is.
		if chosen[i] = names.Fold(service); !slices.Contains(known, chosen[i]) {
			if _, err := in.Services(ctx, service); err != nil {
				return nil, err
			}
		}
	}
	schedules := []Schedule{}
	for _, service := range known {
		if len(chosen) > 0 && !slices.Contains(chosen, service) {
			continue
		}
		entries, err := recurring.List(ctx, in.backend, service)
		if err != nil {
			return nil, err
		}
		for _, e := range entries {
			schedules = append(schedules, Schedule{Service: service, Name: e.Name, Spec: e.Spec, CatchUp: e.CatchUp, Status: string(e.Status), Last: e.Last, Next: e.Next})
		}
	}
	return schedules, nil
}

// Schedule returns one schedule, or ErrNotFound.
func (in *Inspector) Schedule(ctx context.Context, service, name string) (Schedule, error) {
	schedules, err := in.Schedules(ctx, service)
	if err != nil {
		return Schedule{}, err
	}
	i := slices.IndexFunc(schedules, func(s Schedule) bool { return s.Name == names.Fold(name) })
	if i < 0 {
		return Schedule{}, NotFound("%s has no schedule %.100q: `sagabus schedules` lists them", names.Fold(service), name)
	}
	return schedules[i], nil
}
