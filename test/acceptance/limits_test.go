package acceptance

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

var (
	limitOneAtATime = handlers.Limit{Name: "provider", Concurrent: 1}
	limitOneADay    = handlers.Limit{Name: "provider", Rate: 1, Per: 24 * time.Hour}
)

var _ = scenarios(
	rig.Scenario{Name: "a limit's rate holds in every window over three processes and a restart", Run: func(r *rig.Rig) {
		const n = 40
		l, p := handlers.Limit{Name: "provider", Rate: 10, Per: time.Second}, &limitProvider{}
		limitSend(r, "", n)
		first := limitStart(r, 3, r.Backend(), p, handlers.Limited(l))
		p.await(r, 10)
		for _, c := range first {
			r.Stop(c)
		}
		limitStart(r, 2, r.Backend(), p, handlers.Limited(l))
		p.check(r, l, n)
	}},

	rig.Scenario{Name: "a limit's cap is shared by the handlers and processes that name it", Run: func(r *rig.Rig) {
		const n = 30
		l, p := handlers.Limit{Name: "provider", Concurrent: 3}, &limitProvider{takes: 30 * time.Millisecond}
		limitSend(r, "", n)
		for i := range 5 {
			r.Send(Note{strconv.Itoa(i)}, "billing")
		}
		for range 3 {
			c := limitProcess(r, r.Backend(), p, handlers.Limited(l))
			handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
				p.call(limitCharge{Tenant: m.Text})
				return nil
			}, handlers.Limited(handlers.Limit{Name: " Provider\n", Concurrent: 3}))
			r.Start(c)
		}
		p.check(r, l, n+5)
		r.Eventually("no row of the limit", func() bool { return len(limitRows(r)) == 0 })
	}},

	rig.Scenario{Name: "a limited tenant's backlog holds up no other tenant or handler, and can be purged", Run: func(r *rig.Rig) {
		const n = 30
		p := &limitProvider{}
		c := r.Container("billing", handlers.WithConcurrency(1))
		handlers.Register(c, p, handlers.LimitedBy(limitOneADay, limitTenant))
		unlimited := rig.Collect[limitCharge](c)
		r.Start(c)
		limitSend(r, "busy", n)
		r.Send(limitCharge{Tenant: "quiet"}, "billing")
		unlimited.Await(r, n+1)
		p.check(r, handlers.Limit{}, 2)
		rig.Equal(r, "tenants", sorted([]string{p.charges[0].Tenant, p.charges[1].Tenant}), []string{"busy", "quiet"})

		// One has run, and one is in the queue for tomorrow.
		listed := func() (count int) {
			for _, err := range limits.Waiting(r.Context(), r.Storage(), "billing") {
				r.Must(err)
				count++
			}
			return count
		}
		r.Eventually("the rest in the line", func() bool { return limitWaiting(r) == n-2 && listed() == n-2 })
		r.Stop(c)
		removed, err := limits.Purge(r.Context(), r.Storage(), "billing", func([]byte) (bool, error) { return false, nil })
		r.Must(err)
		rig.Equal(r, "removed, counted and listed", []int{removed, limitWaiting(r), listed()}, []int{n - 2, 0, 0})
	}},

	rig.Scenario{Name: "sessions keep their order under a limit", Run: func(r *rig.Rig) {
		const sessions, each = 14, 2
		p := &limitProvider{takes: 10 * time.Millisecond}
		for s := range sessions {
			limitSend(r, strconv.Itoa(s), each, bus.InSession(strconv.Itoa(s)))
		}
		limitStart(r, 2, r.Backend(), p, handlers.Limited(limitOneAtATime))
		p.check(r, limitOneAtATime, sessions*each)
		next := map[string]int{}
		for _, m := range p.charges {
			rig.Equal(r, "the next of session "+m.Tenant, m.N, next[m.Tenant])
			next[m.Tenant]++
		}
	}},

	rig.Scenario{Name: "jobs take limits", Run: func(r *rig.Rig) {
		const n = 8
		p := &limitProvider{takes: 10 * time.Millisecond}
		rate := handlers.Limit{Name: "tenant", Rate: 2, Per: 300 * time.Millisecond}
		work := func(_ context.Context, m limitCharge) (int, error) {
			p.call(m)
			return m.N, nil
		}
		opts := []workqueue.Option{workqueue.WithLimit(limitOneAtATime), workqueue.WithLimitBy(rate, limitTenant), workqueue.WithMaxRetries(0)}
		q, _ := jobsWorker(r, work, opts...)
		jobsWorker(r, work, opts...)
		var ids []string
		for i := range n {
			ids = append(ids, jobsAdd(r, q, limitCharge{Tenant: "one", N: i}))
		}
		for i, id := range ids {
			rig.Equal(r, "the result", jobsAwait(r, q, id, workqueue.Completed).Output, i)
		}
		rate.Concurrent = 1
		p.check(r, rate, n)
	}},

	rig.Scenario{Name: "saga steps take limits", Run: func(r *rig.Rig) {
		const n = 8
		l, p := handlers.Limit{Name: "provider", Rate: 2, Per: 300 * time.Millisecond, Concurrent: 1}, &limitProvider{takes: 10 * time.Millisecond}
		for range 2 {
			r.Start(sagaService(r, sagaDefine[sagaData](func(d *sagaSteps) {
				saga.StartedBy(d, limitTenant, func(_ context.Context, s *sagaInstance, m limitCharge) error {
					p.call(m)
					s.Data.Count++
					return nil
				}, saga.Limited(l), saga.LimitedBy(handlers.Limit{Name: "tenant", Concurrent: 2}, limitTenant), saga.MaxAttempts(1))
			})))
		}
		for i := range n {
			r.Send(limitCharge{Tenant: strconv.Itoa(i % 2), N: i}, "orders")
		}
		for _, key := range []string{"0", "1"} {
			sagaAwait(r, key, "all its steps", func(s saga.Snapshot[sagaData]) bool { return s.Data.Count == n/2 })
		}
		p.check(r, l, n)
	}},

	rig.Scenario{Name: "large bodies wait for a limit, and are freed", Run: func(r *rig.Rig) {
		const n = 5
		p := &limitProvider{takes: 50 * time.Millisecond}
		limitSendEach(r, n, func(i int) limitCharge { return limitCharge{N: i, Pad: strings.Repeat("x", 70<<10)} })
		c := r.Container("billing", handlers.WithMemoryBudget(450<<10))
		handlers.Register(c, p, handlers.LimitedBy(limitOneAtATime, limitTenant))
		r.Start(c)
		p.check(r, limitOneAtATime, n)
		rig.Equal(r, "the last body's length", len(p.charges[n-1].Pad), 70<<10)
		r.Eventually("no live blob", func() bool {
			live, _ := r.Blobs()
			return len(live) == 0
		})
	}},

	rig.Scenario{Name: "a host's messages and direct calls share a limit", Run: func(r *rig.Rig) {
		const queued, direct = 10, 3
		p := &limitProvider{takes: 20 * time.Millisecond}
		limitSend(r, "queued", queued)
		c := limitProcess(r, r.Backend(), p, handlers.Limited(limitOneAtATime))
		defer r.Stop(c)
		var calls sync.WaitGroup
		defer calls.Wait()
		for i := range direct {
			calls.Go(func() {
				if err := c.Invoke(r.Context(), limitCharge{Tenant: "direct", N: i}); err != nil {
					r.Error(err)
				}
			})
		}
		receiver := r.Listen("billing", time.Minute)
		defer receiver.Close()
		defer calls.Wait()
		r.Eventually("all calls", func() bool {
			batch, err := receiver.Receive(r.Context(), 16, 50*time.Millisecond)
			r.Must(err)
			for _, d := range batch {
				calls.Go(func() {
					if err := c.Handle(r.Context(), d.Body); err != nil || d.Lease.Ack(r.Context()) != nil {
						r.Errorf("the host's delivery was not settled: %v", err)
					}
				})
			}
			return p.count() == queued+direct
		})
		p.check(r, limitOneAtATime, queued+direct)
	}},

	rig.Scenario{Name: "waiting for a limit costs few requests for each message", Run: func(r *rig.Rig) {
		limitCheckCost(r, handlers.Limit{Name: "provider", Rate: 15, Per: time.Second}, 60, 0)
	}},
)

// limitCheckCost counts every driver call but the receives, which an idle service makes too.
func limitCheckCost(r *rig.Rig, l handlers.Limit, n int, takes time.Duration) {
	var requests, deliveries atomic.Int64
	b := r.Intercepted(func(c rig.Call, do func() error) error {
		err := do()
		switch c.Name {
		case "receive":
			deliveries.Add(int64(c.Received()))
		case "send":
			requests.Add(int64(len(c.Messages))) // Storage Queues have no batch
		default:
			requests.Add(1)
		}
		return err
	})
	p := &limitProvider{takes: takes}
	limitSend(r, "", n)
	all := limitStart(r, 2, b, p, handlers.Limited(l))
	p.check(r, l, n)
	for _, c := range slices.Backward(all) {
		r.Stop(c)
	}
	r.Logf("%d messages: %.2f requests and %.2f deliveries each", n, float64(requests.Load())/float64(n), float64(deliveries.Load())/float64(n))
	atMost(r, "requests", &requests, 12*n)
	atMost(r, "deliveries", &deliveries, 5*n/2)
}
