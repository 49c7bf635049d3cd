// Package operations tests what operators do, on every back end, and the
// sagabus command as they run it.
package operations

import (
	"errors"
	"fmt"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestMain(m *testing.M) {
	// The Redis client ends a failed dial's retries a moment after Close.
	goleak.VerifyTestMain(m, goleak.IgnoreAnyFunction("github.com/redis/go-redis/v9/internal/pool.(*ConnPool).tryDial"))
}

func TestOperations(t *testing.T) {
	rig.Run(t, slices.Concat(poisonScenarios, lookScenarios, recordScenarios, dashboardScenarios))
}

func keys(r *rig.Rig, in *inspect.Inspector, q inspect.SagaQuery) (found []string) {
	r.Helper()
	for {
		page, err := in.Sagas(r.Context(), q)
		r.Must(err)
		for _, s := range page.Sagas {
			found = append(found, s.Key)
		}
		if q.Cursor = page.Next; q.Cursor == "" {
			slices.Sort(found)
			return found
		}
	}
}

var lookScenarios = []rig.Scenario{
	{Name: "a peek leaves the messages, and a typo creates no queue", Run: func(r *rig.Rig) {
		for i := range 3 {
			r.Send(note{fmt.Sprint(i)}, "mail")
		}
		in := inspect.New(r.Storage())
		head, err := in.Peek(r.Context(), "MAIL", 2)
		r.Must(err)
		rig.Equal(r, "peeked", len(head), 2)
		r.Contains(string(head[0].JSON), `{"Text":`)
		_, peekErr := in.Peek(r.Context(), "male", 1)
		_, listErr := in.Poison(r.Context(), inspect.Selector{Services: []string{"male"}}, nil)
		if !errors.Is(peekErr, inspect.ErrNotFound) || !errors.Is(listErr, inspect.ErrNotFound) {
			r.Errorf("a missing queue gave %v and %v", peekErr, listErr)
		}
		r.Eventually("three messages", func() bool {
			services, err := in.Services(r.Context(), "mail")
			r.Must(err)
			return services[0].Messages == 3
		})
	}},
	{Name: "the doctor passes a working back end and leaves nothing behind", Run: func(r *rig.Rig) {
		in := inspect.New(r.Storage())
		var passed []string
		for _, c := range in.Doctor(r.Context()) {
			if c.Level == inspect.OK && c.Name != "settings" {
				passed = append(passed, c.Name)
			} else if c.Name != "settings" {
				r.Errorf("%+v", c)
			}
		}
		rig.Equal(r, "passed", passed, []string{"queues", "store", "blobs", "services"})
		services, err := in.Services(r.Context())
		r.Must(err)
		blobs, _ := r.Blobs()
		rig.Equal(r, "what is left", len(services)+len(blobs)+len(r.Rows("~doctor")), 0)
	}},
	{Name: "an order is found by its key, with its timeline and its conversation", Run: func(r *rig.Rig) {
		oncall.Start(r).Incident()
		in := inspect.New(r.Storage())
		rig.Equal(r, "all, in pages", keys(r, in, inspect.SagaQuery{Service: "orders", Name: "order", Key: "4", Limit: 2}), []string{"41", "42", "43"})
		rig.Equal(r, "one key, once", keys(r, in, inspect.SagaQuery{Service: "orders", Name: "order", Key: "42", Status: "Running"}), []string{"42"})
		found, err := in.SagasByKey(r.Context(), "", "", "41")
		r.Must(err)
		steps, err := in.Timeline(r.Context(), found[0])
		r.Must(err)
		rig.Equal(r, "the last change", steps[len(steps)-1].Changes, []inspect.Change{{Path: "Stage", Before: `"shipping"`, After: `"shipped"`}})
		for order, pending := range map[string]int{"41": 0, "42": 1} {
			trace, err := in.Trace(r.Context(), inspect.TraceQuery{CorrelationID: oncall.Conversation(order)})
			r.Must(err)
			rig.Equal(r, "pending timeouts of "+order, len(trace.Pending), pending)
		}
	}},
	{Name: "a saga is stuck once its timeout is overdue", Run: func(r *rig.Rig) {
		if r.Kind != "memory" {
			r.Skip("it needs virtual time")
		}
		shop := oncall.Start(r)
		shop.Incident()
		shop.Stop()
		in, stuck := inspect.New(r.Storage()), inspect.SagaQuery{OnlyStuck: true, Limit: 1}
		done(r, 2)(repair.Delete(r.Context(), in, listed(r, in, inspect.Selector{}, 2).Messages, repair.Options{}))
		time.Sleep(time.Hour)
		rig.Equal(r, "stuck while it waits", keys(r, in, stuck), nil)
		time.Sleep(inspect.DefaultStuckAfter)
		rig.Equal(r, "stuck", keys(r, in, stuck), []string{"42", "43"})
	}},
	{Name: "a sweep that outlasts its leases sees each message once", Run: func(r *rig.Rig) {
		if r.Kind != "memory" {
			r.Skip("it needs virtual time")
		}
		fill(r, 600)
		in := inspect.New(r.Storage())
		all := listed(r, in, inspect.Selector{}, 600)
		last := slices.DeleteFunc(all.Messages, func(m inspect.Message) bool { return m.ID != "m599" })
		done(r, 1)(repair.Delete(r.Context(), in, last, repair.Options{Progress: func(string, int, int) {
			time.Sleep(45 * time.Second)
			if head, _ := in.Peek(r.Context(), "mail-poison", 600); slices.ContainsFunc(head, func(d inspect.Detail) bool { return d.ID == "m0" }) {
				r.Error("a lease ran out")
			}
		}}))
		listed(r, in, inspect.Selector{}, 599)
	}},
}
