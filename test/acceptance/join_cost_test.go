package acceptance

import (
	"fmt"
	"sync/atomic"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// joinCost is what both services ask of their drivers for each part.
type joinCost struct{ messages, storeCalls, largestRow float64 }

func costOfJoin(r *rig.Rig, key string, n int) joinCost {
	var messages, storeCalls, largestRow atomic.Int64
	counted := handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
		messages.Add(int64(len(c.Messages)))
		if c.Name == "get" || c.Name == "list" || c.Name == "write" {
			storeCalls.Add(1)
		}
		for _, op := range c.Ops {
			if op.Key == "s:order:"+key {
				largestRow.Store(max(largestRow.Load(), int64(len(op.Value))))
			}
		}
		return do()
	}))
	parent, told := joinParent(forking(numbered(n, func(string) Note { return Note{} })...))
	c, parts := sagaOn(r.Container("orders", counted), parent), plainParts(r, succeeding, counted)
	sagaInvoke(r, c, sagaStart{key, "go"})
	r.Start(parts)
	sagaHandled(r, parts, n)
	r.Start(c)
	rig.Equal(r, "the parts that succeeded", told.Await(r, 1)[0].Succeeded, n)
	r.Stop(parts)
	r.Stop(c)
	return joinCost{float64(messages.Load()) / float64(n), float64(storeCalls.Load()) / float64(n), float64(largestRow.Load())}
}

var _ = scenarios(rig.Scenario{Name: "a join's part costs two messages and at most three calls of the store, however many there are", Run: func(r *rig.Rig) {
	sizes := []int{64}
	if r.Kind == "memory" {
		sizes = []int{64, 640}
	}
	if sagaIsFull() && r.Kind != "azure" {
		sizes = []int{1000, 10_000}
	}
	for _, n := range sizes {
		cost := costOfJoin(r, fmt.Sprint("k", n), n)
		r.Logf("%d parts: %+v", n, cost)
		// A report that shares its commit with no other reads two rows and writes once. The rest is the start.
		if cost.messages > 2.1 || cost.storeCalls > 3.5 || cost.largestRow > 4<<10 {
			r.Errorf("%d parts cost too much: %+v", n, cost)
		}
	}
}})
