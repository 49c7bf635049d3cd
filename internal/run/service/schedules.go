package service

import (
	"context"
	"fmt"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/worker"
	"github.com/sagabus/sagabus/internal/send/recurring"
	"github.com/sagabus/sagabus/internal/store/catalog"
)

// Recurring is a call of handlers.Recurring.
type Recurring struct {
	Name, Spec string
	CatchUp    bool
	Type       reflect.Type
	Message    func(due time.Time) any
}

type declaredSchedule struct {
	*recurring.Schedule
	messageType reflect.Type
}

// AddSchedule checks a schedule, and adds the route by which an operator fires it.
func (w *Wiring) AddSchedule(r Recurring) {
	name, err := names.Schedule(r.Name)
	if w.Fail(err) {
		return
	}
	spec, err := recurring.ParseSpec(r.Spec)
	if err != nil {
		w.Fail(fmt.Errorf("the schedule %s has the spec %.100q: %w", name, r.Spec, err))
		return
	}
	if slices.ContainsFunc(w.schedules, func(other declaredSchedule) bool { return other.Name == name }) {
		w.Fail(fmt.Errorf("two schedules are named %q: give each its own name", name))
		return
	}
	s := &recurring.Schedule{Declaration: recurring.Declaration{Name: name, Spec: spec, CatchUp: r.CatchUp}}
	s.Message = func(ctx context.Context, due time.Time) (any, error) {
		return worker.Compute(ctx, func() any { return r.Message(due) })
	}
	w.schedules = append(w.schedules, declaredSchedule{s, r.Type})
	w.routes[recurring.TypeFire] = append(w.routes[recurring.TypeFire], &worker.Route{Name: recurring.FireRoute(name), Run: worker.Handler(s.HandleFire)})
}

// checkSchedules comes after all routes are known.
func (w *Wiring) checkSchedules() {
	for _, s := range w.schedules {
		if s.messageType.Kind() == reflect.Interface || names.Base(s.messageType) == reflect.TypeFor[bus.Raw]() {
			continue // only each message knows its type
		}
		if known := w.claimWireNames(s.messageType); known != nil && len(w.routes[known[0]])+len(w.fallback) == 0 {
			w.Fail(fmt.Errorf("the schedule %s sends %s to its own service, which has no handler or saga for it: register one", s.Name, s.messageType))
		}
	}
}

// assembleSchedules comes after the worker is made.
func (r *Ready) assembleSchedules(w *Wiring) {
	if len(w.schedules) == 0 {
		return
	}
	service := r.Worker.Service
	if err := r.Worker.Backend.NeedStore(); err != nil {
		w.Fail(fmt.Errorf("handlers.Recurring needs a store: %w", err))
	}
	if names.IsTemporary(service) || names.IsPoison(service) {
		w.Fail(fmt.Errorf("%s is a temporary or poison container and can have no schedule: call handlers.Recurring on a lasting service", service))
	}
	for _, s := range w.schedules {
		s.Service, s.Backend, s.Sender = service, r.Worker.Backend.Impatient(), r.Worker.Sender
		r.Schedules = append(r.Schedules, s.Schedule)
	}
}

// RegisterSchedules must come before the process first says that it is live.
func (r *Ready) RegisterSchedules(ctx context.Context) error {
	return recurring.Register(ctx, r.Worker.Backend, r.Worker.Service, r.Schedules)
}

// Reader returns what the service's other processes learn of this one.
func (r *Ready) Reader() catalog.Reader {
	return catalog.Reader{Handles: r.Worker.Handles(), Schedules: recurring.Definitions(r.Schedules)}
}

// runSchedules comes after the process has said that it is live, or an older build would
// take its changes back.
func (r *Ready) runSchedules(starting, background context.Context, tasks *sync.WaitGroup) {
	for _, s := range r.Schedules {
		s.Assert(starting)
		tasks.Go(func() { s.Run(background) })
	}
}
