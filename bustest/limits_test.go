package bustest_test

import (
	"context"
	"os"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
)

// limited starts a service whose handler checks its own limit, and returns what tells
// the notes that it has seen.
func limited(w *bustest.World, l handlers.Limit, takes time.Duration) (seen func() int) {
	var mu sync.Mutex
	var starts []time.Time
	running, notes := 0, map[int]bool{}
	c := handlers.NewContainer("billing")
	handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, m Note) error {
		mu.Lock()
		starts, running, notes[m.N] = append(starts, time.Now()), running+1, true
		if before := len(starts) - 1 - l.Rate; l.Rate > 0 && before >= 0 && time.Since(starts[before]) < l.Per {
			w.Errorf("%d starts within %v", l.Rate+1, time.Since(starts[before]))
		}
		if l.Concurrent > 0 && running > l.Concurrent {
			w.Errorf("%d run at once", running)
		}
		expect(w, "the attempt", b.Message().Attempt, 1)
		mu.Unlock()
		select {
		case <-time.After(takes):
		case <-ctx.Done():
		}
		mu.Lock()
		defer mu.Unlock()
		running--
		return nil
	}, handlers.Limited(l))
	w.Start(c)
	return func() int {
		mu.Lock()
		defer mu.Unlock()
		return len(notes)
	}
}

func TestSettleWaitsForLimits(t *testing.T) {
	for want, l := range map[time.Duration]handlers.Limit{
		// The first five start at once, and a window lasts a second longer than it must.
		5*61*time.Second + time.Second: {Name: "rate", Rate: 5, Per: time.Minute},
		10 * time.Second:               {Name: "cap", Concurrent: 3},
	} {
		bustest.Run(t, func(w *bustest.World) {
			seen, began := limited(w, l, time.Second), time.Now()
			for i := range 30 {
				w.Send(Note{N: i}, "billing")
			}
			w.Settle()
			expect(w, "handled", seen(), 30)
			expect(w, "the time taken", time.Since(began).Round(time.Millisecond), want)
			expect(w, "the trace tells of the wait", strings.Contains(w.Trace(), "waits for the limit"), true)
		})
	}
}

func TestAdvanceReachesTurnsThatAreFarOff(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		seen := limited(w, handlers.Limit{Name: "daily", Rate: 2, Per: 24 * time.Hour}, 0)
		for i := range 5 {
			w.Send(Note{N: i}, "billing")
		}
		w.Settle()
		expect(w, "today", seen(), 2)
		w.Advance(25 * time.Hour)
		expect(w, "tomorrow", seen(), 4)
		w.Advance(25 * time.Hour)
		expect(w, "the day after", seen(), 5)
	})
}

func TestLimitsHoldInEverySchedule(t *testing.T) {
	for name, l := range map[string]handlers.Limit{
		"rate": {Name: "provider", Rate: 2, Per: time.Second},
		"cap":  {Name: "provider", Concurrent: 2},
		"both": {Name: "provider", Rate: 3, Per: 10 * time.Second, Concurrent: 1},
	} {
		scenario := func(w *bustest.World) {
			seen := limited(w, l, 200*time.Millisecond)
			for i := range 5 {
				w.Send(Note{N: i}, "billing")
			}
			w.Send(Note{N: 5}, "billing", bus.InSession("k"))
			w.Send(Note{N: 6}, "billing", bus.InSession("k"))
			w.Settle()
			expect(w, "handled", seen(), 7)
			expect(w, "poisoned", strings.Contains(w.Trace(), "poison"), false)
		}
		t.Run(name, func(t *testing.T) {
			bustest.Explore(t, scenario, bustest.WithSchedules(limitSchedules()))
			for seed := range uint64(limitSchedules() / 5) {
				trace := func() string {
					return bustest.Find(t, func(w *bustest.World) {
						scenario(w)
						w.Errorf("for the trace")
					}, bustest.WithSeed(seed)).Trace
				}
				if first, second := trace(), trace(); first != second {
					t.Fatalf("the seed %d gave two traces:\n%s\n\n%s", seed, first, second)
				}
			}
		})
	}
}

func limitSchedules() int {
	if os.Getenv("SAGABUS_TEST_FULL") != "" {
		return 1000
	}
	return 25
}

func TestSettleSitsOutASnooze(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		began, c := time.Now(), handlers.NewContainer("billing", handlers.WithMaxAttempts(1))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if time.Since(began) < 30*time.Minute {
				return bus.Snooze(10 * time.Minute)
			}
			return b.Send(m, "done")
		})
		w.Start(c)
		w.Send(Note{}, "billing")
		w.Settle()
		expect(w, "the time taken", time.Since(began), 30*time.Minute)
		expect(w, "it was handled", strings.Contains(w.Trace(), "to done"), true)
	})
}
