package acceptance

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/run/limits"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// The limit scenarios share the service "billing".
type limitCharge struct {
	Tenant string
	N      int
	Pad    string `json:",omitempty"`
}

func limitTenant(m limitCharge) string { return m.Tenant }

// limitProvider is what a limit protects. Each call takes some time, and is noted.
type limitProvider struct {
	takes time.Duration

	mu           sync.Mutex
	starts       []time.Time
	charges      []limitCharge
	active, peak int
	ended        int
	lastEnd      time.Time
	retries      int
}

func (p *limitProvider) call(m limitCharge) {
	p.mu.Lock()
	p.starts, p.charges = append(p.starts, time.Now()), append(p.charges, m)
	p.active++
	p.peak = max(p.peak, p.active)
	p.mu.Unlock()
	time.Sleep(p.takes)
	p.mu.Lock()
	defer p.mu.Unlock()
	p.active, p.ended, p.lastEnd = p.active-1, p.ended+1, time.Now()
}

func (p *limitProvider) Handle(_ context.Context, b *bus.Bus, m limitCharge) error {
	p.mu.Lock()
	p.retries += b.Message().Attempt - 1
	p.mu.Unlock()
	p.call(m)
	return nil
}

func (p *limitProvider) count() int {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.ended
}

// await waits for n calls for as long as more keep coming. The fields can then be read.
func (p *limitProvider) await(r *rig.Rig, n int) {
	r.Helper()
	for before := p.count(); before < n; before = p.count() {
		r.Eventually("call "+strconv.Itoa(before+1), func() bool { return p.count() > before })
	}
}

// check fails the scenario unless each of n messages was one call, within the limit.
func (p *limitProvider) check(r *rig.Rig, l handlers.Limit, n int) {
	r.Helper()
	p.await(r, n)
	p.mu.Lock()
	defer p.mu.Unlock()
	distinct := map[limitCharge]bool{}
	for _, m := range p.charges {
		distinct[m] = true
	}
	rig.Equal(r, "calls, distinct calls and attempts spent", []int{len(p.charges), len(distinct), p.retries}, []int{n, n, 0})
	p.checkLimit(r, l)
}

func (p *limitProvider) checkLimit(r *rig.Rig, l handlers.Limit) {
	r.Helper()
	if l.Concurrent > 0 && p.peak > l.Concurrent {
		r.Errorf("%d ran at once under a cap of %d", p.peak, l.Concurrent)
	}
	for i := l.Rate; l.Rate > 0 && i < len(p.starts); i++ {
		if span := p.starts[i].Sub(p.starts[i-l.Rate]); span < l.Per {
			r.Fatalf("starts %d to %d were within %v, under a rate of %d per %v", i-l.Rate, i, span, l.Rate, l.Per)
		}
	}
}

// checkUse is for virtual time. It fails the scenario if less than 90% of the limit was
// used from a call on.
func (p *limitProvider) checkUse(r *rig.Rig, l handlers.Limit, from int) {
	r.Helper()
	p.mu.Lock()
	defer p.mu.Unlock()
	var each time.Duration
	if l.Rate > 0 {
		each = l.Per / time.Duration(l.Rate)
	}
	if l.Concurrent > 0 {
		each = max(each, p.takes/time.Duration(l.Concurrent))
	}
	used := float64(each) * float64(len(p.starts)-from) / float64(p.lastEnd.Sub(p.starts[from]))
	if r.Logf("%.1f%% of the limit was used", 100*used); used < 0.9 {
		r.Errorf("only %.1f%% of the limit was used", 100*used)
	}
}

// limitProcess returns a process of the service, not yet started.
func limitProcess(r *rig.Rig, b *backend.Backend, p *limitProvider, opts ...handlers.HandlerOption) *handlers.HandlersContainer {
	c := r.Container("billing", handlers.WithBackend(b))
	handlers.Register(c, p, opts...)
	return c
}

func limitStart(r *rig.Rig, processes int, b *backend.Backend, p *limitProvider, opts ...handlers.HandlerOption) (all []*handlers.HandlersContainer) {
	for range processes {
		all = append(all, limitProcess(r, b, p, opts...))
	}
	r.Start(all...)
	return all
}

// limitSend queues a tenant's charges in one step.
func limitSend(r *rig.Rig, tenant string, n int, opts ...bus.Option) {
	limitSendEach(r, n, func(i int) limitCharge { return limitCharge{Tenant: tenant, N: i} }, opts...)
}

func limitSendEach(r *rig.Rig, n int, charge func(i int) limitCharge, opts ...bus.Option) {
	c := r.Container("source")
	defer r.Stop(c)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
		for i := range n {
			r.Must(b.Send(charge(i), "billing", opts...))
		}
		return nil
	})
	r.Must(c.Invoke(r.Context(), Note{}))
}

func limitWaiting(r *rig.Rig) int {
	r.Helper()
	n, _, err := limits.Count(r.Context(), r.Storage(), "billing")
	r.Must(err)
	return n
}

func limitAwaitLine(r *rig.Rig, n int) {
	r.Helper()
	r.Eventually("a line of "+strconv.Itoa(n), func() bool { return limitWaiting(r) >= n })
}

func limitRows(r *rig.Rig) []string {
	return slices.DeleteFunc(r.Rows("billing"), func(key string) bool { return !strings.HasPrefix(key, "lim:") })
}

// limitOnVirtualTime runs a test on the back end "memory" alone.
func limitOnVirtualTime(t *testing.T, name string, run func(r *rig.Rig)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		synctest.Test(t, func(t *testing.T) { run(rig.On(t, "memory")) })
	})
}
