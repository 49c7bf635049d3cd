package bustest_test

import (
	"context"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/handlers"
)

type (
	SendInvoices struct{ Month string }
	Beat         struct{ Due time.Time }
)

func billing() *handlers.HandlersContainer {
	c := handlers.NewContainer("billing")
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, SendInvoices) error { return nil })
	handlers.Recurring(c, "invoices", "CRON_TZ=Europe/Berlin 0 6 1 * *", func(due time.Time) SendInvoices {
		return SendInvoices{Month: due.Format("2006-01")}
	})
	return c
}

func TestInvoicesGoOutEveryMonth(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		w.Start(billing())
		w.Advance(365 * 24 * time.Hour)
		if sent := bustest.Sent[SendInvoices](w); len(sent) != 12 || sent[11].Body.Month != "2000-12" {
			w.Errorf("sent %v", sent)
		}
	})
}

// metronome keeps the due times that its builds have handled.
type metronome struct{ dues []time.Time }

func (m *metronome) build(spec string, opts ...handlers.RecurringOption) *handlers.HandlersContainer {
	c := handlers.NewContainer("metronome")
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, beat Beat) error {
		m.dues = append(m.dues, beat.Due)
		return nil
	})
	if spec != "" {
		handlers.Recurring(c, "beat", spec, func(due time.Time) Beat { return Beat{due} }, opts...)
	}
	return c
}

func (m *metronome) times() string {
	var times []string
	for _, due := range m.dues {
		times = append(times, due.Format("15:04"))
	}
	slices.Sort(times)
	return strings.Join(times, " ")
}

func TestAYearHasOneTickADayThroughBothClockChanges(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		var m metronome
		w.Start(m.build("CRON_TZ=Europe/Berlin 30 2 * * *"))
		w.Advance(366 * 24 * time.Hour)
		for i, due := range m.dues {
			want := "02:30"
			if due.Format("01-02") == "03-26" {
				want = "03:00"
			}
			if due.YearDay() != i+1 || due.Format("15:04") != want {
				w.Fatalf("tick %d is for %v", i+1, due)
			}
		}
		if len(m.dues) != 366 {
			w.Errorf("%d ticks", len(m.dues))
		}
	})
}

func TestSettleDoesNotWaitForTicks(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		var m metronome
		began := time.Now()
		w.Start(m.build("@hourly"))
		if w.Settle(); time.Since(began) != 0 {
			w.Errorf("the clock has moved by %v", time.Since(began))
		}
		if w.Advance(2 * time.Hour); m.times() != "01:00 02:00" {
			w.Errorf("got %s", m.times())
		}
	})
}

func TestAHungScenarioEndsDespiteTicks(t *testing.T) {
	failure := bustest.Find(t, func(w *bustest.World) {
		w.Start(new(metronome).build("@hourly"))
		<-w.Context().Done()
	}, bustest.WithSeed(1))
	if failure == nil || !strings.Contains(failure.Reason, "nothing has happened") {
		t.Errorf("got %v", failure)
	}
}

func TestDeploysAndPausesOfASchedule(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		var m metronome
		old, changed, without := m.build("@hourly", handlers.CatchUp()), m.build("30 * * * *"), m.build("")
		w.Start(old)
		w.Advance(100 * time.Minute)
		w.Start(changed) // at 01:40
		w.Advance(2 * time.Hour)
		w.Stop(changed)
		w.Advance(time.Hour)
		w.Start(without)
		w.Stop(old) // at 04:40
		w.Advance(3 * time.Hour)
		w.Start(old)
		if err := admin.New(w.Backend()).Pause(w.Context(), "metronome"); err != nil {
			w.Fatalf("%v", err)
		}
		w.Advance(2 * time.Hour)
		if m.times() != "01:00 02:30 03:30 04:00" {
			w.Errorf("got %s", m.times())
		}
		if err := admin.New(w.Backend()).Resume(w.Context(), "metronome"); err != nil {
			w.Fatalf("%v", err)
		}
		if w.Advance(time.Minute); m.times() != "01:00 02:30 03:30 04:00 08:00 09:00" {
			w.Errorf("got %s", m.times())
		}
	})
}

func TestNoFaultLosesATick(t *testing.T) {
	bustest.Explore(t, func(w *bustest.World) {
		var m metronome
		w.Start(m.build("@hourly"), m.build("@hourly"))
		w.Advance(210 * time.Minute)
		// Only a fault of the queue or of the handler's process may repeat the handling.
		times, trace := slices.Compact(strings.Fields(m.times())), w.Trace()
		mayRepeat := strings.Contains(trace, "again") || strings.Contains(trace, "! duplicates")
		if strings.Join(times, " ") != "01:00 02:00 03:00" || len(m.dues) > 3 && !mayRepeat {
			w.Errorf("got %s", m.times())
		}
	}, bustest.WithSchedules(100), bustest.WithMaxDelay(time.Minute))
}
