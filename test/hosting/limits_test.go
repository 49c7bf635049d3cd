package hosting

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func init() {
	hosted["a rate holds, and neither its waits nor a snooze count as the host's failures"] = func(r *rig.Rig) {
		const n, rate = 12, 4
		var starts rig.List[time.Time]
		c := r.Container("limited", handlers.WithMaxAttempts(1))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, step) error {
			if starts.Add(time.Now()) == 1 {
				return bus.Snooze(time.Second)
			}
			return nil
		}, handlers.Limited(handlers.Limit{Name: "provider", Rate: rate, Per: time.Second}))
		for i := range n {
			r.Send(step{i}, "limited")
		}
		h := host(r, nil, c)
		r.Eventually("all messages", func() bool { return c.Stats().Handled == n })
		all := starts.All()
		slices.SortFunc(all, time.Time.Compare)
		for i := rate; i < len(all); i++ {
			if span := all[i].Sub(all[i-rate]); span < time.Second {
				r.Errorf("%d starts within %v", rate+1, span)
			}
		}
		rig.Equal(r, "starts and the host's failures", []int{len(all), h.Failures()}, []int{n + 1, 0})
	}
}
