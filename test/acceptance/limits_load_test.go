package acceptance

import (
	"fmt"
	"runtime/debug"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

const limitHandlerTime = 200 * time.Millisecond

// limitSluggish is storage like Azure's: each call takes time, and an empty queue is not
// looked at again before the next poll.
func limitSluggish(r *rig.Rig) *backend.Backend {
	const eachWay, poll = 5 * time.Millisecond, time.Second
	return r.Intercepted(func(c rig.Call, do func() error) error {
		for i, m := range c.Messages {
			c.Messages[i].Delay = (m.Delay + time.Second - 1).Truncate(time.Second)
		}
		time.Sleep(eachWay)
		asked, err := time.Now(), do()
		if waited := time.Since(asked); c.Name == "receive" && waited > 0 {
			time.Sleep(max(poll-waited, 0))
		}
		time.Sleep(eachWay)
		return err
	})
}

func TestLimitsAreUsedInFull(t *testing.T) {
	for _, c := range []struct {
		handlers.Limit
		n int
	}{
		{handlers.Limit{Rate: 20, Per: time.Second}, 120},
		{handlers.Limit{Rate: 1, Per: 100 * time.Millisecond}, 60},
		{handlers.Limit{Rate: 1, Per: 5 * time.Second}, 15},
		{handlers.Limit{Rate: 30, Per: time.Minute}, 90},
		{handlers.Limit{Rate: 110, Per: 2 * time.Second}, 330},
		{handlers.Limit{Concurrent: 1}, 60},
		{handlers.Limit{Concurrent: 5}, 200},
		{handlers.Limit{Rate: 20, Per: time.Second, Concurrent: 2}, 100},
		{handlers.Limit{Rate: 20, Per: time.Second, Concurrent: 8}, 120},
	} {
		c.Name = "provider"
		fleets := []int{3}
		if sagaIsFull() {
			fleets, c.n = []int{1, 3, 8}, 10*c.n
		}
		for _, processes := range fleets {
			limitOnVirtualTime(t, fmt.Sprintf("%d per %v and %d at once in %d", c.Rate, c.Per, c.Concurrent, processes), func(r *rig.Rig) {
				p := &limitProvider{takes: limitHandlerTime}
				limitSend(r, "", c.n)
				limitStart(r, processes, limitSluggish(r), p, handlers.Limited(c.Limit))
				p.check(r, c.Limit, c.n)
				p.checkUse(r, c.Limit, 0)
			})
		}
	}
	for _, l := range []handlers.Limit{{Name: "rate", Rate: 20, Per: time.Second}, {Name: "cap", Concurrent: 4}} {
		limitOnVirtualTime(t, "a "+l.Name+" after downtime and a pause", func(r *rig.Rig) {
			const n = 260
			p, operator := &limitProvider{takes: limitHandlerTime}, admin.New(r.Backend())
			limitSend(r, "", n)
			first := limitStart(r, 2, limitSluggish(r), p, handlers.Limited(l))
			p.await(r, 30)
			for _, c := range first {
				r.Stop(c)
			}
			time.Sleep(time.Hour)
			limitStart(r, 2, limitSluggish(r), p, handlers.Limited(l))
			p.await(r, 60)
			r.Must(operator.Pause(r.Context(), "billing"))
			time.Sleep(5 * time.Second)
			before := p.count()
			time.Sleep(45 * time.Second)
			rig.Equal(r, "calls in the pause", p.count()-before, 0)
			r.Must(operator.Resume(r.Context(), "billing"))
			p.check(r, l, n)
			p.checkUse(r, l, before)
		})
		limitOnVirtualTime(t, "a "+l.Name+" in sessions", func(r *rig.Rig) {
			const sessions, each = 80, 2
			p := &limitProvider{takes: limitHandlerTime}
			for s := range sessions {
				limitSend(r, strconv.Itoa(s), each, bus.InSession(strconv.Itoa(s)))
			}
			limitStart(r, 2, limitSluggish(r), p, handlers.Limited(l))
			p.check(r, l, sessions*each)
			p.checkUse(r, l, 0)
		})
	}
}

func limitHasRaceDetector() bool {
	build, _ := debug.ReadBuildInfo()
	return slices.Contains(build.Settings, debug.BuildSetting{Key: "-race", Value: "true"})
}

func TestWaitingForALimitCostsTheSameAtAnyLength(t *testing.T) {
	for _, l := range []handlers.Limit{{Name: "rate", Rate: 20, Per: time.Second}, {Name: "cap", Concurrent: 4}} {
		for _, n := range []int{1000, 10_000} {
			if limitHasRaceDetector() && !sagaIsFull() && (n > 1000 || l.Rate == 0) {
				continue // the detector makes these ten times slower
			}
			limitOnVirtualTime(t, fmt.Sprintf("%d behind a %s", n, l.Name), func(r *rig.Rig) { limitCheckCost(r, l, n, limitHandlerTime) })
		}
	}
}

func TestLimitsWithManyKeys(t *testing.T) {
	backlog, keys := 200, 100
	if sagaIsFull() {
		backlog, keys = 100_000, 1_000_000
	}
	perTenant := handlers.LimitedBy(handlers.Limit{Name: "tenant", Rate: 5, Per: time.Second, Concurrent: 2}, limitTenant)
	for name, opts := range map[string][]handlers.HandlerOption{
		"alone":                     {perTenant},
		"beside a limit for all of": {handlers.Limited(handlers.Limit{Name: "all", Rate: 4, Per: time.Second}), perTenant},
	} {
		limitOnVirtualTime(t, "a busy tenant starves no other, with its limit "+name, func(r *rig.Rig) {
			p := &limitProvider{takes: limitHandlerTime}
			limitSend(r, "busy", backlog)
			limitStart(r, 2, r.Backend(), p, opts...)
			p.await(r, 20)
			sent := time.Now()
			r.Send(limitCharge{Tenant: "quiet"}, "billing")
			p.await(r, 50)
			p.mu.Lock()
			defer p.mu.Unlock()
			for i, m := range p.charges {
				if m.Tenant == "quiet" && p.starts[i].Sub(sent) < 5*time.Second {
					return
				}
			}
			r.Error("the quiet tenant's message did not start within five seconds")
		})
	}
	limitOnVirtualTime(t, "idle keys leave nothing behind", func(r *rig.Rig) {
		p := &limitProvider{}
		limitSendEach(r, keys, func(i int) limitCharge { return limitCharge{Tenant: strconv.Itoa(i)} })
		c := r.Container("billing", handlers.WithMaxPollInterval(time.Minute))
		handlers.Register(c, p, perTenant)
		r.Start(c)
		p.check(r, handlers.Limit{}, keys)
		time.Sleep(20 * time.Minute)
		rig.Equal(r, "rows", len(r.Rows("billing")), 0)
	})
}
