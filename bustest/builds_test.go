package bustest_test

import (
	"context"
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
)

type (
	Checkout struct{ ID string }
	Reminder struct{}
	Gift     struct{}

	// basket notes the build that ran each step.
	basket      struct{ Builds []int }
	basketSteps struct{ build int }
)

func (b basketSteps) Define(d *saga.Definition[basket]) {
	saga.StartedBy(d, func(m Checkout) string { return m.ID }, func(_ context.Context, s *saga.Instance[basket], _ Checkout) error {
		s.Data.Builds = append(s.Data.Builds, b.build)
		return s.SetTimeout(Reminder{}, 12*time.Hour)
	})
	saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[basket], _ Reminder) error {
		s.Data.Builds = append(s.Data.Builds, b.build)
		s.Complete()
		return nil
	})
}

func basketVersion(build int) saga.Option {
	return saga.Version(build, func(_ int, data json.RawMessage) (json.RawMessage, error) { return data, nil })
}

func purchases(build int) *handlers.HandlersContainer {
	c := handlers.NewContainer("purchases")
	saga.Register(c, "basket", basketSteps{build}, basketVersion(build))
	return c
}

func TestADeployIsRehearsedUnderFaults(t *testing.T) {
	startedBy := map[int]int{}
	bustest.Explore(t, func(w *bustest.World) {
		old, next := purchases(1), purchases(2)
		w.Start(old)
		w.Send(Checkout{ID: "before"}, "purchases")
		w.Settle()

		w.Start(next)
		w.Send(Checkout{ID: "during"}, "purchases")
		w.Settle()

		w.Stop(old)
		w.Advance(24 * time.Hour)

		for _, key := range []string{"before", "during"} {
			s := bustest.Saga[basket](w, "purchases", "basket", key, basketVersion(2))
			if builds := s.Data.Builds; s.Status != saga.Completed || len(builds) != 2 || builds[1] != 2 || key == "before" && builds[0] != 1 {
				w.Fatalf("%s is %s after steps of the builds %v", key, s.Status, builds)
			} else if key == "during" {
				startedBy[builds[0]]++
			}
		}
	}, bustest.WithSchedules(40), bustest.WithMaxDelay(time.Minute))
	if startedBy[1] == 0 || startedBy[2] == 0 {
		t.Errorf("the seeds do not try both builds: %v", startedBy)
	}
}

func TestBuildsTakeTurnsAndLeaveEachOtherTheirOwnTypes(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		var handled []string
		build := func(name string) *handlers.HandlersContainer {
			// With no wait, only the knowledge of the other build saves a message from poison.
			c := handlers.NewContainer("purchases", handlers.WithUnknownTypeWait(0))
			handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Checkout) error { handled = append(handled, name); return nil })
			return c
		}
		old, next := build("old"), build("new")
		handlers.RegisterFunc(next, func(context.Context, *bus.Bus, Gift) error { handled = append(handled, "gift"); return nil })
		expect := func(msg any, want ...string) {
			handled = nil
			w.Send(msg, "purchases")
			w.Send(msg, "purchases")
			if w.Settle(); !slices.Equal(handled, want) {
				w.Errorf("%T was handled by %v, want %v", msg, handled, want)
			}
		}
		w.Start(old, next)
		expect(Checkout{}, "old", "new")
		w.Advance(time.Hour)
		expect(Gift{}, "gift", "gift")

		w.Stop(old, next)
		expect(Checkout{})
		w.Start(old)
		expect(Checkout{}, "old", "old", "old", "old")
		if len(w.Poisoned()) != 0 {
			w.Errorf("poisoned: %v", w.Poisoned())
		}
		if expect(Gift{}); len(w.Poisoned()) != 2 {
			w.Errorf("after the rollback, %d gifts are poisoned", len(w.Poisoned()))
		}
		if trace := w.Trace(); !strings.Contains(trace, "purchases@2/1") || !strings.Contains(trace, "stops purchases@2") {
			w.Errorf("the trace does not tell the builds apart")
		}
	})
}
