package acceptance

import (
	"context"
	"log/slog"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

// sagaCountCommits opens a process whose writes take a moment, as they do on any
// real store.
func sagaCountCommits(r *rig.Rig, commits *atomic.Int64) *backend.Backend {
	return r.Intercepted(func(c rig.Call, do func() error) error {
		if !sagaIsCommit(c) {
			return do()
		}
		time.Sleep(5 * time.Millisecond)
		err := do()
		if err == nil {
			commits.Add(1)
		}
		return err
	})
}

func sagaSendMany(r *rig.Rig, n int, msg func(i int) any) {
	r.Helper()
	batch := make([]sendonly.Message, n)
	for i := range batch {
		batch[i] = sendonly.Message{Body: msg(i), Service: "orders"}
	}
	r.Must(r.Client().SendBatch(r.Context(), batch))
}

var _ = sagaModes("one step sends a thousand messages, and their replies apply in batches over two processes", func(r *rig.Rig, mode ...saga.Option) {
	n := sagaThousand(r)
	act := sagaAct(func(_ context.Context, s *sagaInstance, note string) (err error) {
		for i := 0; note == "start" && i < n && err == nil; i++ {
			err = s.Send(sagaOut{strconv.Itoa(i)}, "out")
		}
		if number, notReply := strconv.Atoi(note); notReply == nil {
			s.Data.Count, s.Data.Sum = s.Data.Count+1, s.Data.Sum+number
		}
		if s.Data.Log = nil; s.Data.Count < n {
			return err
		}
		s.Complete()
		return s.Send(sagaOut{}, "done")
	})
	responder := sagaResponder(r)
	r.Start(responder)
	sagaInvoke(r, sagaService(r, act, mode...), sagaStart{"k", "start"})
	sagaHandled(r, responder, n)

	var commits atomic.Int64
	one := sagaOn(r.Container("orders", handlers.WithBackend(sagaCountCommits(r, &commits)), handlers.WithMaxAttempts(1)), act, mode...)
	two := sagaOn(r.Container("orders", handlers.WithBackend(sagaCountCommits(r, &commits)), handlers.WithMaxAttempts(1)), act, mode...)
	r.Start(one, two)
	r.Eventually("every reply", func() bool { return one.Stats().Handled+two.Stats().Handled >= int64(n) })
	s := sagaAwait(r, "k", "completed", func(s saga.Snapshot[sagaData]) bool { return s.Status == saga.Completed })
	rig.Equal(r, "the replies", s.Data, sagaData{Count: n, Sum: n * (n - 1) / 2})
	r.Take("done", 1)
	r.Eventually("one completion only", func() bool { return r.Depth("done") == 0 })
	rig.Equal(r, "the poison messages", r.Depth("orders-poison"), 0)
	if r.Logf("%d replies took %d writes", n, commits.Load()); commits.Load()*5 > int64(n) {
		r.Error("that is fewer than five a write")
	}
})

var _ = sagaModes("a failing message in a saga's batch fails alone", func(r *rig.Rig, mode ...saga.Option) {
	const n = 24
	var commits atomic.Int64
	c := sagaOn(r.Container("orders", handlers.WithBackend(sagaCountCommits(r, &commits)), handlers.WithMaxAttempts(1)), sagaAct(func(_ context.Context, _ *sagaInstance, note string) error {
		if note == "bad" {
			return errSagaStep
		}
		return nil
	}), mode...)
	sagaSendMany(r, n, func(i int) any { return sagaStart{"k", map[bool]string{true: "bad", false: "good"}[i%8 == 5]} })
	r.Start(c)
	for _, e := range r.Poison("orders", 3) {
		r.Contains(string(e.Data), "bad")
	}
	sagaLogIs(r, "k", slices.Repeat([]string{"good"}, n-3)...)
	if commits.Load() >= n-3 {
		r.Error("the messages were not batched")
	}
})

var _ = scenarios(
	rig.Scenario{Name: "a locked saga instance does not starve the others", Run: func(r *rig.Rig) {
		var holding rig.List[bool]
		holder := sagaService(r, sagaAct(func(ctx context.Context, _ *sagaInstance, _ string) error {
			holding.Add(true)
			<-ctx.Done()
			return ctx.Err()
		}))
		ctx, release := context.WithCancel(r.Context())
		var held sync.WaitGroup
		defer held.Wait()
		defer release()
		held.Go(func() { _ = holder.Invoke(ctx, sagaStart{"locked", "never"}) })
		holding.Await(r, 1)

		const n = 12
		sagaSendMany(r, n, func(int) any { return sagaStart{"locked", "waited"} })
		r.Send(sagaStart{"free", "start"}, "orders")
		r.Start(sagaOn(r.Container("orders", handlers.WithConcurrency(2), handlers.WithMaxAttempts(1)), sagaQuiet))
		sagaLogIs(r, "free", "start")
		sagaIsAbsent(r, "locked")
		release()
		sagaLogIs(r, "locked", slices.Repeat([]string{"waited"}, n)...)
	}},

	rig.Scenario{Name: "a hot saga instance does not starve the others", Run: func(r *rig.Rig) {
		if sagaThousand(r) < 1000 {
			r.Skip("set SAGABUS_TEST_FULL to run this on Azurite, which is slower than the instance")
		}
		const n = 400
		var hot, hotBeforeCold atomic.Int64
		sagaSendMany(r, n, func(int) any { return sagaStart{"hot", ""} })
		r.Send(sagaStart{"cold", "start"}, "orders")
		r.Start(sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			if s.Key() == "cold" {
				hotBeforeCold.Store(max(hot.Load(), 1))
				return nil
			}
			if s.Data.Log = nil; hot.Add(1) < n && hotBeforeCold.Load() == 0 {
				time.Sleep(sagaHotStep(r))
			}
			return nil
		})))
		sagaLogIs(r, "cold", "start")
		if ahead := hotBeforeCold.Load(); ahead > n/2 {
			r.Errorf("the other instance waited for %d of %d steps", ahead, n)
		}
	}},
)

// sagaHotStep is short enough on virtual time for the lane never to stand still,
// and elsewhere long enough to outlast a busy machine.
func sagaHotStep(r *rig.Rig) time.Duration {
	if r.Kind == "memory" {
		return 10 * time.Millisecond
	}
	return 200 * time.Millisecond
}

func TestSagaStepRequestsOnAzure(t *testing.T) {
	r := rig.On(t, "azure")
	if r.Guard == nil {
		t.Skip("requests are counted on Azurite only")
	}
	for mode, want := range map[string]azureguard.Counts{
		"locked":     {azureguard.TableWrite: 1, azureguard.Transaction: 1, azureguard.Send: 1, azureguard.Delete: 1},
		"optimistic": {azureguard.TableGet: 1, azureguard.Transaction: 1, azureguard.Send: 1, azureguard.Delete: 1},
	} {
		var opts []saga.Option
		if mode == "optimistic" {
			opts = append(opts, saga.Optimistic())
		}
		c := sagaOn(r.Container("orders", handlers.WithLease(time.Hour)), sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if s.Data.Log = nil; note == "" {
				return nil
			}
			return s.Send(sagaOut{}, "out")
		}), opts...)
		r.Start(c)
		// The probes are sent past the guard, so that it counts the step alone.
		direct, err := backend.Open(t.Context(), r.Guard.Azurite.URL, backend.WithPrefix(r.Prefix), backend.WithLogger(slog.New(r.Log)))
		r.Must(err)
		probeOnce := func() azureguard.Counts {
			r.Guard.TakeCounts()
			r.Must(sendonly.New(direct).Send(t.Context(), sagaStart{mode, "send"}, "orders"))
			r.Eventually("the ack", func() bool { return r.Guard.Counts()[azureguard.Delete] > 0 })
			counts := r.Guard.TakeCounts()
			delete(counts, azureguard.Receive)
			return counts
		}
		// Every few seconds a busy service also looks for a pause, which is no cost of a step.
		probe := func() (least azureguard.Counts) {
			least = probeOnce()
			for tries := 1; tries < 10 && least.Total() > want.Total(); tries++ {
				least = probeOnce()
			}
			return least
		}
		probeOnce() // creates the table and the queue
		rig.Equal(r, mode+", at first", probe(), want)
		const history = 300
		var steps errgroup.Group
		for range history {
			steps.Go(func() error { return c.Invoke(t.Context(), sagaStart{mode, ""}) })
		}
		r.Must(steps.Wait())
		counts := probe()
		rig.Equal(r, mode+", later", counts, want)
		t.Logf("%s: %d requests a step, apart from receives, after %d messages: %v", mode, counts.Total(), history, counts)
		r.Stop(c)
		r.Must(direct.Close())
	}
}

var _ = scenarios(rig.Scenario{Name: "the steps of a saga's batch send to a session in their order", Run: func(r *rig.Rig) {
	const n = 8
	var commits atomic.Int64
	out := r.Container("out")
	got := rig.Collect[sagaOut](out)
	c := sagaOn(r.Container("orders", handlers.WithBackend(sagaCountCommits(r, &commits))), sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
		return s.Send(sagaOut{strconv.Itoa(len(s.Data.Log))}, "out", bus.InSession(s.Key()))
	}))
	sagaSendMany(r, n, func(int) any { return sagaStart{Key: "k"} })
	r.Start(c, out)
	for i, m := range got.Await(r, n) {
		rig.Equal(r, "the next in the session", m.Msg.Note, strconv.Itoa(i+1))
	}
}})
