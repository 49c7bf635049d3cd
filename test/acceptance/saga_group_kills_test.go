package acceptance

import (
	"strconv"
	"strings"
	"sync/atomic"

	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func sagaIsFanOutProgress(c rig.Call) bool {
	return len(c.Ops) == 1 && c.Ops[0].Action == persistence.Update && strings.HasPrefix(c.Ops[0].Key, "r:order:")
}

var _ = scenarios(rig.Scenario{Name: "a group message whose fan-out outlives ten processes is no killer", Run: func(r *rig.Rig) {
	if r.Kind != "memory" && !sagaIsFull() {
		r.Skip("each death waits for a lease to end")
	}
	const members = 130
	quiet := sagaLinked.and(sagaCountsLength)
	c := sagaService(r, quiet)
	for i := range members {
		sagaInvoke(r, c, sagaStart{strconv.Itoa(i), "join all"})
	}
	r.Send(sagaFound{"all", strings.Repeat("x", 96<<10)}, "orders")
	for range 10 {
		var pages atomic.Int32
		doomed := sagaDiesAt(r, func(c rig.Call) bool { return sagaIsFanOutProgress(c) && pages.Add(1) > 1 })
		sagaOn(doomed.HandlersContainer, quiet)
		doomed.runUntilDead(r)
	}
	r.Start(c)
	for i := range members {
		sagaLogIs(r, strconv.Itoa(i), "join all", strconv.Itoa(96<<10))
	}
	r.Drain("orders", c)
	live, _ := r.Blobs()
	rig.Equal(r, "poison messages and live blobs", []int{r.Depth("orders-poison"), len(live)}, []int{0, 0})
}})
