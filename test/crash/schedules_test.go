//go:build linux

package crash

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
)

// schedules books a tick for each second, under the number of that second.
type schedules struct{}

const ticks = "ticks"

type tick struct{ Second int }

func (schedules) serve(w *worker) error {
	handlers.RegisterFunc(w.transfers, func(_ context.Context, b *bus.Bus, m tick) error {
		w.note(ticked, "")
		return b.Send(folio{ticks, m.Second}.line("tick"), accounts)
	})
	if w.HasTicks {
		handlers.Recurring(w.transfers, ticks, "@every 1s", func(due time.Time) tick { return tick{int(due.Unix())} }, handlers.CatchUp())
	}
	return nil
}

// order only sees to it that the schedule is still alive.
func (schedules) order(t *teller, _ int) {
	since := time.Now()
	t.require("a tick", func() bool { return t.journal.last(ticked, "").After(since) })
}

func (schedules) audit(a *audit, _ []int) {
	var seconds []int
	for f := range a.books {
		if f.Book == ticks {
			seconds = append(seconds, f.N)
		}
	}
	if len(seconds) == 0 {
		a.add(lostMessage, "every tick")
		return
	}
	for second, last := slices.Min(seconds), slices.Max(seconds); second <= last; second++ {
		a.expect(folio{ticks, second}, "tick")
	}
}
