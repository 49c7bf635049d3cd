package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/workqueue"
)

// checkReadOnly opens a back end that fails the scenario at any call that could change it.
func checkReadOnly(r *rig.Rig) []handlers.Option {
	b := seam.Open(r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name != "get" && c.Name != "list" && c.Name != "open" {
			r.Errorf("the check made the call %s", c.Name)
		}
		return do()
	}))
	// The interceptor hides a transport's ways of looking.
	queues := r.Storage().Transport
	if scanner, scans := queues.(transport.Scanner); scans {
		b.Transport = struct {
			transport.Transport
			transport.Scanner
		}{b.Transport, scanner}
	} else if peeker, peeks := queues.(transport.Peeker); peeks {
		b.Transport = struct {
			transport.Transport
			transport.Peeker
		}{b.Transport, peeker}
	}
	return []handlers.Option{handlers.WithBackend(seam.Wrap[backend.Backend](b))}
}

var _ = scenarios(
	rig.Scenario{Name: "check writes nothing, creates nothing and raises no delivery count", Run: func(r *rig.Rig) {
		opts := checkReadOnly(r)
		next := checkOrders(r, opts)
		next.Subscribe("shop")
		next.Unsubscribe("stock")
		onlyReads := func() handlers.Report {
			if r.Guard != nil {
				r.Guard.TakeCounts()
			}
			report := checkFinds(r, next, "")
			if r.Guard != nil {
				for kind := range r.Guard.TakeCounts() {
					if kind.Writes() {
						r.Errorf("the check made a request of the kind %q", kind)
					}
				}
			}
			return report
		}
		r.Contains(onlyReads().String(), "not seen: the queue ", "which does not exist")
		checkFinds(r, r.Container("temporary-screen", opts...), "")
		for _, queue := range []string{"orders", "orders-poison", "temporary-screen"} {
			if _, err := r.Storage().Transport.Count(r.Context(), r.Storage().Queue(queue)); !errors.Is(err, transport.ErrQueueNotFound) {
				r.Errorf("the queue %s: got %v, want it missing", queue, err)
			}
		}

		checkInvoke(r, checkOrders(r, nil), checkOpen{"a", "1"})
		r.Send(checkOpen{"b", strings.Repeat("x", 100<<10)}, "orders")
		onlyReads()
		receiver := r.Listen("orders", time.Minute)
		defer receiver.Close()
		r.Eventually("the queued message", func() bool {
			batch, err := receiver.Receive(r.Context(), 1, 100*time.Millisecond)
			r.Must(err)
			for _, d := range batch {
				rig.Equal(r, "the delivery count", d.Count, 1)
			}
			return len(batch) > 0
		})
	}},

	rig.Scenario{Name: "check fails at a wiring mistake and at a store that refuses, and does not pass", Run: func(r *rig.Rig) {
		report, err := r.Container("orders", handlers.WithConcurrency(0)).Check(r.Context())
		r.Contains(fmt.Sprint(err), "WithConcurrency")
		rig.Equal(r, "the verdict on a mistake", report.OK(), false)

		checkInvoke(r, checkOrders(r, nil), checkOpen{"a", "1"})
		ctx, cancel := context.WithCancel(r.Context())
		defer cancel()
		failing := r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name != "get" {
				return do()
			}
			cancel()
			return rig.ErrInjected
		})
		report, err = checkOrders(r, []handlers.Option{handlers.WithBackend(failing)}).Check(ctx)
		if err == nil || report.OK() || len(report.Findings) > 0 {
			r.Errorf("got %v and:\n%s", err, report)
		}
	}},

	rig.Scenario{Name: "check finds the jobs and results that a work queue's types do not fit", Run: func(r *rig.Rig) {
		on := workqueue.WithBackend(r.Backend())
		old := workqueue.New("pay", func(_ context.Context, m checkText) (string, error) {
			if m.Key == "bad" {
				return "", bus.Permanent(errors.New("no"))
			}
			return "ten", nil
		}, on)
		add := func(key string) string {
			id, err := old.Add(r.Context(), checkText{Key: key, Amount: "ten"})
			r.Must(err)
			return id
		}
		completed, poisoned := add("good"), add("bad")
		ctx, stop := context.WithCancel(r.Context())
		var running sync.WaitGroup
		running.Go(func() { rig.Equal(r, "the worker's error", old.Run(ctx), nil) })
		_, completedErr := old.Wait(ctx, completed)
		_, poisonedErr := old.Wait(ctx, poisoned)
		stop()
		running.Wait()
		rig.Equal(r, "how the jobs ended", []bool{completedErr == nil, errors.Is(poisonedErr, workqueue.ErrPoisoned)}, []bool{true, true})
		pending := add("later")

		checkFinds(r, old, "")
		want := []string{"pay: does not decode, 1, " + completed, "pay: does not decode, 1, " + poisoned, "workqueue.Job: does not decode, 1, " + pending}
		if r.Kind == "rabbitmq" {
			want = want[:2]
		}
		checkFinds(r, workqueue.NewProducer[checkNumber, int]("pay", on), "", want...)
	}},
)
