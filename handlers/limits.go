package handlers

import (
	"time"

	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// A Limit holds across all processes of a service. Handlers that name the same limit
// share it. A message that must wait spends no attempt, and leaves the service free
// for others. A limit needs a store. Start reports one that makes no sense, and two
// different ones of one name.
type Limit struct {
	// Name is compared without regard to letter case and surrounding spaces.
	Name string
	// Rate is how many runs may start in any window of Per; 0 for no rate. Every
	// attempt is a start.
	Rate int
	Per  time.Duration
	// Concurrent is how many may run at once; 0 for no cap. The share of a process
	// that has died is free again after its lease.
	Concurrent int
}

// Limited puts a handler under a limit. A handler may have several, and runs when all
// allow it.
func Limited(l Limit) HandlerOption {
	return func(r *worker.Route) { r.Limits = append(r.Limits, worker.RouteLimit{Limit: limits.Limit(l)}) }
}

// LimitedBy is [Limited] with one allowance for each key, such as a tenant. M is the
// handler's message type. The key function may be called more than once for a message,
// and its panic spends an attempt. Keys are compared byte for byte, the empty one too.
func LimitedBy[M any](l Limit, key func(M) string) HandlerOption {
	return func(r *worker.Route) {
		r.Limits = append(r.Limits, worker.LimitBy(limits.Limit(l), worker.Decode[M], key))
	}
}
