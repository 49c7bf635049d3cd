package hosting

import (
	"slices"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func init() {
	hosted["the host's timer sends each tick once"] = func(r *rig.Rig) {
		c := r.Container("ticking")
		got := rig.Collect[step](c)
		handlers.Recurring(c, "beat", "@every 1s", func(due time.Time) step { return step{int(due.Unix())} })
		h := host(r, nil, c)
		var seconds []int
		r.Eventually("three ticks in a row", func() bool {
			seconds = nil
			for _, tick := range got.All() {
				seconds = append(seconds, tick.Msg.N)
			}
			slices.Sort(seconds)
			return len(seconds) >= 3 && slices.Contains(seconds, seconds[0]+1) && slices.Contains(seconds, seconds[0]+2)
		})
		rig.Equal(r, "ticks and failures", []int{len(seconds), h.Failures()}, []int{len(slices.Compact(seconds)), 0})
	}
}
