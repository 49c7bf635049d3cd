package acceptance

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

type chore struct {
	N   int
	Pad string `json:",omitempty"`
}

// operator has a back end of its own, as the command does.
func operator(r *rig.Rig) *admin.Client { return admin.New(r.Open()) }

func awaitPaused(r *rig.Rig, times int) {
	r.Helper()
	r.Eventually("processes to notice the pause", func() bool { return strings.Count(r.Log.String(), "the service is paused") >= times })
}

func loadOf(r *rig.Rig, service string) inspect.Service {
	r.Helper()
	found, err := inspect.New(r.Storage()).Services(r.Context(), service)
	r.Must(err)
	return found[0]
}

// onVirtualTime adds a scenario about lengths of time, which no real clock can promise.
func onVirtualTime(name string, run func(*rig.Rig)) rig.Scenario {
	return rig.Scenario{Name: name, Run: func(r *rig.Rig) {
		if r.Kind == "memory" {
			run(r)
		}
	}}
}

var _ = scenarios(
	rig.Scenario{Name: "a paused service finishes what runs, takes nothing more, and stays paused through a restart", Run: func(r *rig.Rig) {
		var began, ended rig.List[int]
		release, ops := make(chan struct{}), operator(r)
		c := r.Container("chores", handlers.WithConcurrency(1))
		handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, m chore) error {
			began.Add(b.Message().Attempt)
			select {
			case <-release:
			case <-ctx.Done():
				return ctx.Err()
			}
			ended.Add(m.N)
			return nil
		})
		r.Start(c)
		for n := range 3 {
			r.Send(chore{N: n}, "chores", bus.InSession([]string{"a", "a", "b"}[n]))
		}
		began.Await(r, 1)
		r.Must(ops.Pause(r.Context(), " Chores "))
		r.Must(ops.Pause(r.Context(), "chores"))
		awaitPaused(r, 1)
		r.Send(chore{N: 3}, "chores")
		close(release)
		ended.Await(r, 1)
		r.Stop(c)
		r.Start(c)
		awaitPaused(r, 2)
		r.Eventually("the messages to wait in the queue", func() bool { return r.Depth("chores") >= 2 })
		rig.Equal(r, "handlers that began, and the state", []any{len(began.All()), loadOf(r, "chores").IsPaused()}, []any{1, true})

		r.Must(ops.Resume(r.Context(), "chores"))
		ended.Await(r, 4)
		rig.Equal(r, "the attempts", began.All(), []int{1, 1, 1, 1})
		rig.Equal(r, "paused", loadOf(r, "chores").IsPaused(), false)
		if err := ops.Resume(r.Context(), "chores"); err != nil || !errors.Is(ops.Pause(r.Context(), "chorse"), admin.ErrNotFound) {
			r.Errorf("resuming twice gave %v, or a typo was paused", err)
		}
	}},

	onVirtualTime("a pause and a resume take 5 seconds at most, and cost an idle service nothing", func(r *rig.Rig) {
		b, reads := sagaWatchReads(r)
		var last atomic.Int64
		c := r.Container("chores", handlers.WithBackend(b))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m chore) error {
			last.Store(time.Now().UnixNano())
			time.Sleep(70 * time.Millisecond)
			return b.Send(m, "chores")
		})
		r.Start(c)
		time.Sleep(time.Hour)
		pauseReads := func() int {
			return inspect.CountWhere(reads.gets.All(), func(key string) bool { return key == "z:chores" })
		}
		rig.Equal(r, "reads in an idle hour", pauseReads(), 1)

		r.Send(chore{}, "chores")
		time.Sleep(time.Minute)
		if n := pauseReads(); n > 33 {
			r.Errorf("a busy minute took %d reads", n)
		}
		for _, offset := range []time.Duration{0, 700 * time.Millisecond, 1900 * time.Millisecond} {
			time.Sleep(offset)
			asked := time.Now()
			r.Must(operator(r).Pause(r.Context(), "chores"))
			time.Sleep(time.Minute)
			if late := time.Unix(0, last.Load()).Sub(asked); late > 5*time.Second {
				r.Errorf("a handler began %s after the pause", late)
			}
			asked = time.Now()
			r.Must(operator(r).Resume(r.Context(), "chores"))
			if time.Sleep(5 * time.Second); time.Unix(0, last.Load()).Before(asked) {
				r.Error("no handler began within 5 seconds of the resume")
			}
		}
	}),

	onVirtualTime("a service that was idle when it was paused runs no message", func(r *rig.Rig) {
		c := r.Container("chores")
		got := rig.Collect[chore](c)
		r.Start(c)
		r.Must(operator(r).Pause(r.Context(), "chores"))
		time.Sleep(5 * time.Second)
		r.Send(chore{}, "chores")
		time.Sleep(time.Hour)
		s := loadOf(r, "chores")
		rig.Equal(r, "handled, due, and its age", []any{len(got.All()), *s.Due, s.OldestDue.String()}, []any{0, 1, "60 min"})
	}),

	rig.Scenario{Name: "job queues and pull loops can be paused", Run: func(r *rig.Rig) {
		var worked rig.List[int]
		jobs := workqueue.New("jobs", func(_ context.Context, n int) (int, error) { return worked.Add(n), nil },
			workqueue.WithBackend(r.Backend()), workqueue.WithMaxPollInterval(300*time.Millisecond))
		pull := workqueue.NewPullQueue[int]("pulled", workqueue.WithBackend(r.Backend()), workqueue.WithIdleTimeout(300*time.Millisecond))
		defer pull.Close()
		id, err := jobs.Add(r.Context(), 7)
		r.Must(errors.Join(err, pull.Publish(r.Context(), 8)))
		ops := operator(r)
		r.Must(errors.Join(ops.Pause(r.Context(), "jobs"), ops.Pause(r.Context(), "pulled")))
		ctx, stop := context.WithCancel(r.Context())
		stopped := make(chan error)
		go func() { stopped <- jobs.Run(ctx) }()
		pulled := func() (n int) {
			for m, err := range pull.Messages(r.Context()) {
				r.Must(err)
				r.Must(m.Ack())
				n = m.Body
			}
			return n
		}
		rig.Equal(r, "pulled while paused", pulled(), 0)
		awaitPaused(r, 2)
		rig.Equal(r, "jobs run while paused", len(worked.All()), 0)

		r.Must(errors.Join(ops.Resume(r.Context(), "jobs"), ops.Resume(r.Context(), "pulled")))
		r.Eventually("the pulled message", func() bool { return pulled() == 8 })
		_, err = jobs.Wait(r.Context(), id)
		stop()
		r.Must(errors.Join(err, <-stopped))
	}},

	onVirtualTime("under a host, a paused service puts its messages back and spends no attempt", func(r *rig.Rig) {
		c := r.Container("chores", handlers.WithMaxAttempts(1))
		got := rig.Collect[chore](c)
		defer r.Stop(c)
		r.Send(chore{N: 1}, "chores")
		r.Must(operator(r).Pause(r.Context(), "chores"))
		began := time.Now()
		for range 12 {
			raw := r.Take("chores", 1)[0]
			r.Must(c.Handle(r.Context(), raw))
			e, err := envelope.Parse(raw)
			r.Must(err)
			rig.Equal(r, "attempts", len(e.Progress.Handlers), 0)
		}
		if len(got.All()) > 0 || time.Since(began) < 5*time.Minute {
			r.Errorf("%d were handled, and 12 rounds took %s", len(got.All()), time.Since(began))
		}
		r.Must(operator(r).Resume(r.Context(), "chores"))
		r.Must(c.Handle(r.Context(), r.Take("chores", 1)[0]))
		rig.Equal(r, "the attempt", got.Await(r, 1)[0].Attempt, 1)
	}),

	onVirtualTime("a slow handler shows to operators for as long as it runs", func(r *rig.Rig) {
		c := r.Container("chores")
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, chore) error {
			time.Sleep(10 * time.Minute)
			return nil
		})
		r.Start(c)
		r.Send(chore{}, "chores")
		r.Send(chore{}, "chores", bus.After(time.Hour))
		time.Sleep(9 * time.Minute)
		s := loadOf(r, "chores")
		rig.Equal(r, "the load", []any{s.LongestRunning.String(), *s.Due, *s.Scheduled, *s.InHand}, []any{"9 min", 0, 1, 1})
		time.Sleep(70 * time.Second)
		rig.Equal(r, "afterwards", loadOf(r, "chores").LongestRunning.String(), "0")
	}),
)
