package service

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// addLimits checks the limits of a route for messages of a type, and puts them in the
// order in which they are taken. All routes have the same order, so that no two wait for
// each other. Those with a key come first, so that a busy key waits in its own line.
func (w *Wiring) addLimits(t reflect.Type, r *worker.Route) {
	var taken []worker.RouteLimit
	for _, l := range r.Limits {
		if l.Limit = l.Normal(); w.Fail(CheckLimit(l, t)) {
			continue
		}
		other, isKnown := w.limits[l.Name]
		switch {
		case isKnown && (other.Limit != l.Limit || (other.Key == nil) != (l.Key == nil)):
			w.Fail(fmt.Errorf("two different limits are named %q, %s and %s: give each its own name, or pass the same", l.Name, describe(other), describe(l)))
		case slices.ContainsFunc(taken, func(other worker.RouteLimit) bool { return other.Name == l.Name }):
			w.Fail(fmt.Errorf("%s has the limit %q twice: pass it once", r.Name, l.Name))
		default:
			w.limits[l.Name], taken = l, append(taken, l)
		}
	}
	rank := func(l worker.RouteLimit) int {
		if l.Key == nil {
			return 1
		}
		return 0
	}
	slices.SortFunc(taken, func(a, b worker.RouteLimit) int { return cmp.Or(rank(a)-rank(b), cmp.Compare(a.Name, b.Name)) })
	r.Limits = taken
}

// CheckLimit reports a limit that makes no sense for messages of a type.
func CheckLimit(l worker.RouteLimit, t reflect.Type) error {
	switch err := l.Normal().Check(); {
	case err != nil || l.KeyType == nil:
		return err
	case l.Key == nil:
		return fmt.Errorf("the key function of the limit %q is nil: pass one", l.Name)
	case t == nil:
		return fmt.Errorf("the limit %q has a key function, and a join's step has no message to take a key from: use saga.Limited", l.Name)
	case names.Base(l.KeyType) != names.Base(t):
		return fmt.Errorf("the key function of the limit %q takes a %s, and is used for a %s: make it take that", l.Name, l.KeyType, t)
	}
	return nil
}

func describe(l worker.RouteLimit) string {
	if l.Key != nil {
		return l.String() + " for each key"
	}
	return l.String()
}

// addGate gives the worker its gate. A service with no limits has one too, for the
// messages that still wait for a limit that an earlier build had.
func (r *Ready) addGate(w *Wiring) {
	c := limits.Config{Backend: r.Worker.Backend, Service: r.Worker.Service, Queue: r.Worker.Queue, Lease: r.Worker.LeaseTime}
	for _, name := range slices.Sorted(maps.Keys(w.limits)) {
		c.Limits = append(c.Limits, w.limits[name].Limit)
	}
	if err := c.Backend.NeedStore(); err != nil && len(c.Limits) > 0 {
		w.Fail(fmt.Errorf("the limit %q is kept in the store: %w", c.Limits[0].Name, err))
	}
	r.Worker.Gate = limits.NewGate(c)
	r.Housekeeper.Resend = r.Worker.Gate.Remind(r.Housekeeper.Resend)
	r.Housekeeper.OldestWaiting = func(ctx context.Context) (time.Time, error) { return r.Worker.Gate.OldestWaiting(ctx, c.Limits) }
}
