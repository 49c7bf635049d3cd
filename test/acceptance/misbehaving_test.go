package acceptance

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"runtime"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/workqueue"
)

func healthOf(c *handlers.HandlersContainer) int {
	response := httptest.NewRecorder()
	handlers.Health(c).ServeHTTP(response, httptest.NewRequest(http.MethodGet, "/", nil))
	return response.Code
}

// ignoreContext has a name, so that a scenario can look for it in a logged stack.
func ignoreContext(gate <-chan struct{}) { <-gate }

// impatient gives up on a handler after about two seconds.
var impatient = []handlers.Option{handlers.WithTimeLimit(100 * time.Millisecond), handlers.WithLease(2 * time.Second)}

var _ = scenarios(
	rig.Scenario{Name: "a handler that ignores its time limit takes one slot, and its message is poisoned for that", Run: func(r *rig.Rig) {
		c := r.Container("notes", append(impatient, handlers.WithConcurrency(2))...)
		gate := make(chan struct{})
		var runs, returned rig.List[error]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
			runs.Add(nil)
			ignoreContext(gate)
			returned.Add(b.Send(Answer{}, "other"))
			return nil
		})
		r.Start(c)
		r.Send(Note{}, "notes")
		failure := r.Poison("notes", 1)[0].Failure
		r.Contains(failure.Error, "ignored its time limit")
		r.Contains(r.Log.String(), "ignores its context", "acceptance.ignoreContext")
		rig.Equal(r, "attempts, runs and health", []int{failure.Attempts, len(runs.All()), healthOf(c)}, []int{5, 1, http.StatusOK})
		close(gate)
		rig.Equal(r, "the late send is refused", returned.Await(r, 1)[0] != nil, true)
		r.Drain("notes", c)
		rig.Equal(r, "late sends and successes", []int{r.Depth("other"), int(c.Stats().Handled)}, []int{0, 0})
	}},

	rig.Scenario{Name: "a process whose every slot is stuck is unhealthy, and leaves its messages to others until one is free", Run: func(r *rig.Rig) {
		c := r.Container("notes", append(impatient, handlers.WithConcurrency(2))...)
		gate := make(chan struct{})
		var runs rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			runs.Add(m.Text)
			ignoreContext(gate)
			return nil
		})
		sendNotes(r, "notes", 6)
		r.Start(c)
		r.Eventually("a failing health check", func() bool { return healthOf(c) == http.StatusServiceUnavailable })
		other := r.Container("notes")
		got := rig.Collect[Note](other)
		r.Start(other)
		got.Await(r, 6)
		r.Drain("notes", other)
		rig.Equal(r, "runs in the stuck process", len(runs.All()), 2)
		close(gate)
		r.Send(Note{"later"}, "notes")
		runs.Await(r, 3)
		r.Eventually("a passing health check", func() bool { return healthOf(c) == http.StatusOK })
	}},

	rig.Scenario{Name: "a stuck step frees its saga and its session, and changes nothing when it returns", Run: func(r *rig.Rig) {
		gate := make(chan struct{})
		var logs rig.List[string]
		c := sagaOn(r.Container("orders", impatient...), sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note == "stuck" {
				ignoreContext(gate)
			}
			logs.Add(strings.Join(s.Data.Log, " "))
			return nil
		}))
		r.Start(c)
		for _, m := range []any{sagaStart{"k", "a"}, sagaNext{"k", "stuck"}, sagaNext{"k", "b"}} {
			r.Send(m, "orders", bus.InSession("s"))
		}
		logs.Await(r, 2)
		close(gate)
		logs.Await(r, 3)
		r.Send(sagaNext{"k", "c"}, "orders")
		rig.Equal(r, "what the steps saw", logs.Await(r, 4), []string{"a", "a b", "a stuck", "a b c"})
		r.Contains(r.Poison("orders", 1)[0].Failure.Error, "ignored its time limit")
	}},

	rig.Scenario{Name: "Goexit in a handler, a step or a backoff function, and a panic there, end only the attempt", Run: func(r *rig.Rig) {
		c := r.Container("orders", handlers.WithMaxAttempts(2), handlers.WithBackoff(func(int) time.Duration { panic("no delay") }))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			runtime.Goexit()
			return nil
		}, handlers.Backoff(func(int) time.Duration {
			runtime.Goexit()
			return 0
		}))
		sagaOn(c, sagaAct(func(context.Context, *sagaInstance, string) error {
			runtime.Goexit()
			return nil
		}))
		r.Start(c)
		r.Send(Note{}, "orders")
		r.Send(sagaStart{Key: "k"}, "orders")
		for _, e := range r.Poison("orders", 2) {
			r.Contains(fmt.Sprint(e.Failure.Attempts, " attempts: ", e.Failure.Error), "2 attempts: runtime.Goexit")
		}
		r.Contains(r.Log.String(), "a backoff function failed", "no delay", "a handler failed and will be tried again")
	}},
)

func TestDefaults(t *testing.T) {
	inVirtualTime(t, "twenty attempts take about an hour", func(r *rig.Rig) {
		c := handlers.NewContainer("notes", handlers.WithBackend(r.Backend()))
		var starts rig.List[time.Time]
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			starts.Add(time.Now())
			return errBroken
		})
		r.Start(c)
		r.Send(Note{}, "notes")
		time.Sleep(2 * time.Hour)
		all := starts.All()
		took := all[len(all)-1].Sub(all[0])
		rig.Equal(r, "attempts", []int{len(all), r.Poison("notes", 1)[0].Failure.Attempts}, []int{20, 20})
		rig.Equal(r, "about an hour: "+took.String(), took > 45*time.Minute && took < 75*time.Minute, true)
	})
	inVirtualTime(t, "a job gets twenty attempts", func(r *rig.Rig) {
		var runs rig.List[string]
		q := workqueue.New("jobs", func(_ context.Context, text string) (int, error) {
			runs.Add(text)
			return 0, errBroken
		}, workqueue.WithBackend(r.Backend()))
		defer func() { r.Must(q.Close()) }()
		jobsAdd(r, q, "a")
		ctx, cancel := context.WithTimeout(r.Context(), 2*time.Hour)
		defer cancel()
		r.Must(q.Run(ctx))
		rig.Equal(r, "runs and poison", []int{len(runs.All()), r.Depth("jobs-poison")}, []int{20, 1})
	})
	inVirtualTime(t, "a handler with no time limit is logged after five minutes, and goes on", func(r *rig.Rig) {
		c, gate := r.Container("notes"), make(chan struct{})
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			ignoreContext(gate)
			return nil
		})
		r.Start(c)
		r.Send(Note{}, "notes")
		time.Sleep(4 * time.Minute)
		rig.Equal(r, "logged early", strings.Contains(r.Log.String(), "still running"), false)
		time.Sleep(10 * time.Minute)
		r.Contains(r.Log.String(), "still running", "acceptance.ignoreContext")
		close(gate)
		r.Drain("notes", c)
		rig.Equal(r, "counts after the stop", c.Stats(), handlers.Stats{Handled: 1})
	})
	inVirtualTime(t, "a panic in a name resolver is an error of Start", func(r *rig.Rig) {
		c := r.Container("%queue%", handlers.WithNameResolver(func(string) (string, bool) { panic("no vault") }))
		r.Contains(fmt.Sprint(c.Start(r.Context())), "the name resolver panicked", "no vault")
	})
}
