package acceptance

import (
	"context"
	"errors"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

func limitFails(r *rig.Rig, err error, parts ...string) {
	r.Helper()
	if err == nil {
		r.Fatalf("got no error, want one with %q", parts)
	}
	r.Contains(err.Error(), parts...)
}

func TestLimitsThroughFaults(t *testing.T) {
	limitOnVirtualTime(t, "a permit outlives many leases, and waiting for it is cheap", func(r *rig.Rig) {
		const n = 10
		b, cost := countCosts(r)
		p := &limitProvider{takes: 100 * time.Second}
		limitSend(r, "", n)
		limitStart(r, 2, b, p, handlers.Limited(limitOneAtATime))
		p.check(r, limitOneAtATime, n)
		p.checkUse(r, limitOneAtATime, 0)
		atMost(r, "messages sent back to the queue, and notices", &cost.sent, n+5)
	})

	limitOnVirtualTime(t, "a dead holder's permit expires with its lease, and its handler is cancelled", func(r *rig.Rig) {
		const n = 5
		var isCutOff, wasCancelled atomic.Bool
		doomed := r.Container("billing", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if isCutOff.Load() && c.Name != "renew" {
				time.Sleep(time.Second)
				return rig.ErrInjected
			}
			return do()
		})))
		handlers.RegisterFunc(doomed, func(ctx context.Context, _ *bus.Bus, _ limitCharge) error {
			<-ctx.Done()
			wasCancelled.Store(true)
			return ctx.Err()
		}, handlers.Limited(limitOneAtATime), handlers.Named("charge"))
		limitSend(r, "", n)
		r.Start(doomed)
		limitAwaitLine(r, n-1)
		isCutOff.Store(true)
		died, p := time.Now(), &limitProvider{}
		limitStart(r, 1, r.Backend(), p, handlers.Limited(limitOneAtATime), handlers.Named("charge"))
		p.await(r, 1)
		rig.Equal(r, "the handler was cancelled first", wasCancelled.Load(), true)
		p.check(r, limitOneAtATime, n)
		if took := p.starts[0].Sub(died); took < 20*time.Second || took > 31*time.Second {
			r.Errorf("the permit was free again after %v", took)
		}
	})

	limitOnVirtualTime(t, "a handler that ignores its time limit keeps its permit", func(r *rig.Rig) {
		p := &limitProvider{takes: 90 * time.Second}
		limitSend(r, "", 2)
		limitStart(r, 2, r.Backend(), p, handlers.Limited(limitOneAtATime), handlers.TimeLimit(time.Second), handlers.MaxAttempts(1))
		p.check(r, limitOneAtATime, 2)
	})

	for seed := range uint64(2) {
		limitOnVirtualTime(t, "slow calls and lost responses "+strconv.Itoa(int(seed)), func(r *rig.Rig) {
			const n = 80
			var mu sync.Mutex
			random := rand.New(rand.NewPCG(seed, 0))
			b := r.Intercepted(func(c rig.Call, do func() error) error {
				mu.Lock()
				pause, fault := time.Duration(random.ExpFloat64()*float64(40*time.Millisecond)), random.IntN(20)
				mu.Unlock()
				if c.Name == "write" && fault == 0 {
					return rig.ErrInjected
				}
				err := do()
				if time.Sleep(pause); c.Name == "write" && fault == 1 {
					return rig.ErrInjected
				}
				return err
			})
			l, p := handlers.Limit{Name: "provider", Rate: 10, Per: time.Second, Concurrent: 3}, &limitProvider{takes: limitHandlerTime}
			limitSend(r, "", n)
			limitStart(r, 3, b, p, handlers.Limited(l))
			p.check(r, l, n)
		})
	}

	limitOnVirtualTime(t, "the rate holds for starts that come late", func(r *rig.Rig) {
		const n = 50
		l, p := handlers.Limit{Name: "provider", Rate: 10, Per: time.Second}, &limitProvider{}
		c := r.Container("billing", handlers.WithMiddleware(func(ctx context.Context, _ *bus.Bus, msg any, next func(context.Context) error) error {
			time.Sleep(time.Duration(msg.(limitCharge).N%7) * 130 * time.Millisecond)
			return next(ctx)
		}))
		handlers.Register(c, p, handlers.Limited(l))
		limitSend(r, "", n)
		r.Start(c)
		p.check(r, l, n)
	})

	limitOnVirtualTime(t, "expired messages leave the line without using the rate", func(r *rig.Rig) {
		const n = 100
		p := &limitProvider{}
		limitSend(r, "stale", n, bus.WithTTL(10*time.Second))
		c := limitStart(r, 1, r.Backend(), p, handlers.Limited(handlers.Limit{Name: "provider", Rate: 1, Per: time.Minute}))[0]
		limitAwaitLine(r, n-2)
		r.Send(limitCharge{Tenant: "fresh"}, "billing")
		p.await(r, 2)
		rig.Equal(r, "the second call", p.charges[1].Tenant, "fresh")
		rig.Equal(r, "expired", c.Stats().Expired, n-1)
		if took := p.starts[1].Sub(p.starts[0]); took > 65*time.Second {
			r.Errorf("it started after %v", took)
		}
	})

	for name, next := range map[string][]handlers.HandlerOption{
		"removed": nil,
		"raised":  {handlers.Limited(handlers.Limit{Name: "provider", Rate: 1000, Per: time.Second})},
	} {
		limitOnVirtualTime(t, "a line empties once its limit is "+name, func(r *rig.Rig) {
			const n = 100
			p := &limitProvider{}
			limitSend(r, "", n)
			c := limitStart(r, 1, r.Backend(), p, handlers.Limited(limitOneADay))[0]
			limitAwaitLine(r, n-2)
			r.Stop(c)
			limitStart(r, 1, r.Backend(), p, next...)
			time.Sleep(15 * time.Minute)
			p.check(r, handlers.Limit{}, n-1) // one is in the queue for tomorrow
		})
	}

	limitOnVirtualTime(t, "housekeeping wakes a line whose queue was deleted", func(r *rig.Rig) {
		const n = 20
		l, p := handlers.Limit{Name: "provider", Rate: 1, Per: 10 * time.Second}, &limitProvider{}
		limitSend(r, "", n)
		c := limitStart(r, 1, r.Backend(), p, handlers.Limited(l))[0]
		limitAwaitLine(r, n-2)
		r.Stop(c)
		left := limitWaiting(r)
		r.Must(r.Storage().Transport.Delete(r.Context(), r.Storage().Queue("billing")))
		limitStart(r, 1, r.Backend(), p, handlers.Limited(l))
		time.Sleep(15 * time.Minute)
		p.check(r, l, 1+left)
	})

	limitOnVirtualTime(t, "a direct call gets its turn behind a backlog", func(r *rig.Rig) {
		p := &limitProvider{takes: limitHandlerTime}
		limitSend(r, "", 130)
		limitStart(r, 1, r.Backend(), p, handlers.Limited(limitOneAtATime))
		p.await(r, 5)
		c := limitProcess(r, r.Backend(), p, handlers.Limited(limitOneAtATime))
		defer r.Stop(c)
		for i := range 5 {
			ctx, cancel := context.WithTimeout(r.Context(), 5*time.Second)
			r.Must(c.Invoke(ctx, limitCharge{Tenant: "direct", N: i}))
			cancel()
		}
		p.check(r, limitOneAtATime, 135)
	})

	limitOnVirtualTime(t, "a direct call waits until its context ends", func(r *rig.Rig) {
		p := &limitProvider{}
		c := limitProcess(r, r.Backend(), p, handlers.Limited(limitOneADay))
		defer r.Stop(c)
		ctx, cancel := context.WithTimeout(r.Context(), time.Minute)
		defer cancel()
		r.Must(c.Invoke(ctx, limitCharge{}))
		if err := c.Invoke(ctx, limitCharge{}); !errors.Is(err, context.DeadlineExceeded) || p.count() != 1 {
			r.Errorf("got %v after %d calls", err, p.count())
		}
	})

	limitOnVirtualTime(t, "a damaged row does not hold up its line", func(r *rig.Rig) {
		const n = 6
		l, p := handlers.Limit{Name: "provider", Rate: 1, Per: 10 * time.Second}, &limitProvider{}
		r.Options = append(r.Options, backend.WithKeys(backend.Key{ID: "k", Secret: []byte("0123456789abcdefghijklmnopqrstuv")}))
		limitSend(r, "", n)
		limitStart(r, 1, r.Backend(), p, handlers.Limited(l))
		time.Sleep(time.Second)
		store := r.Storage().Store.(*memory.Store)
		all := store.All()
		first := all[slices.IndexFunc(all, func(e memory.Entry) bool { return strings.HasPrefix(e.Key, "lim:w:") })]
		first.Value[len(first.Value)-1] ^= 1
		_, err := store.Write(r.Context(), first.Partition, []persistence.Op{{Action: persistence.Put, Key: first.Key, Value: first.Value}})
		r.Must(err)
		p.check(r, l, n-1)
		r.Eventually("a warning", func() bool { return strings.Contains(r.Log.String(), "is damaged") })
		rig.Equal(r, "still waiting", limitWaiting(r), 1)
	})

	limitOnVirtualTime(t, "a key that cannot be had fails the attempt", func(r *rig.Rig) {
		p := &limitProvider{}
		limitStart(r, 1, r.Backend(), p, handlers.LimitedBy(limitOneAtATime, func(limitCharge) string { panic("no tenant") }))
		r.Send(limitCharge{}, "billing")
		failure := r.Poison("billing", 1)[0].Failure
		r.Contains(failure.Error, "panic: no tenant")
		rig.Equal(r, "attempts and calls", []int{failure.Attempts, p.count()}, []int{5, 0})
	})
}

func TestStartRefusesASenselessLimit(t *testing.T) {
	r := rig.On(t, "memory")
	start := func(b *backend.Backend, opts ...handlers.HandlerOption) error {
		c := limitProcess(r, b, &limitProvider{}, opts...)
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error { return nil }, handlers.Limited(limitOneAtATime))
		defer r.Stop(c)
		return c.Start(r.Context())
	}
	for want, l := range map[string]handlers.Limit{
		"has no Name":                  {Name: " ", Concurrent: 1},
		"nothing to limit":             {Name: "x"},
		"negative":                     {Name: "x", Concurrent: -1},
		"a Per of 0s":                  {Name: "x", Rate: 20},
		"a Per of 1ns":                 {Name: "x", Rate: 20, Per: 1},
		"a Per and no Rate":            {Name: "x", Per: time.Second, Concurrent: 1},
		"control characters":           {Name: "x\x00y", Concurrent: 1},
		`"provider", 2 at once and 1 `: {Name: "Provider", Concurrent: 2},
	} {
		limitFails(r, start(r.Backend(), handlers.Limited(l)), want)
	}
	byNote := func(Note) string { return "" }
	limitFails(r, start(r.Backend(), handlers.LimitedBy(limitOneAtATime, limitTenant)), "two different limits", "for each key")
	limitFails(r, start(r.Backend(), handlers.LimitedBy(limitOneADay, byNote)), "takes a acceptance.Note", "limitCharge")
	limitFails(r, start(r.Backend(), handlers.LimitedBy[limitCharge](limitOneADay, nil)), "is nil")
	limitFails(r, start(r.Backend(), handlers.Limited(limitOneAtATime), handlers.Limited(limitOneAtATime)), "twice")
	noStore := backend.New(memory.NewTransport(), nil, nil)
	limitFails(r, start(noStore), `the limit "provider" is kept in the store`, "SAGABUS_STORE_URL")

	limitFails(r, sagaService(r, sagaQuiet.and(func(d *sagaSteps) {
		saga.On(d, sagaFoundBy, sagaQuiet.found, saga.LimitedBy(limitOneADay, byNote))
	})).Start(r.Context()), "takes a acceptance.Note")
	run := func(b *backend.Backend, opt workqueue.Option) error {
		return workqueue.New("jobs", func(context.Context, int) (int, error) { return 0, nil }, workqueue.WithBackend(b), opt).Run(r.Context())
	}
	limitFails(r, run(r.Backend(), workqueue.WithLimitBy(limitOneADay, byNote)), "takes a acceptance.Note")
	limitFails(r, run(r.Backend(), workqueue.WithLimit(handlers.Limit{Name: "x"})), "nothing to limit")
	limitFails(r, run(noStore, workqueue.WithLimit(limitOneADay)), "SAGABUS_STORE_URL")
}
