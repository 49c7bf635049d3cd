package inspect

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/run/worker"
)

// HistoryOff is what to tell someone who finds no history.
const HistoryOff = "No service keeps history on this back end. Pass handlers.WithHistory() to NewContainer to record each run."

// HasHistory reports whether any service has ever kept history.
func (in *Inspector) HasHistory(ctx context.Context) (bool, error) {
	return history.IsUsed(ctx, in.backend)
}

// Runs returns a service's latest runs before the one with the given ID, newest
// first and without bodies and logs.
func (in *Inspector) Runs(ctx context.Context, service, before string, limit int) ([]history.Record, error) {
	return history.Recent(ctx, in.backend, service, history.Query{Before: before, Limit: limit})
}

const (
	rateWindow = 5 * time.Minute
	rateSlices = 20
	// rateSample bounds the cost: a busy service's rates cover a shorter window.
	rateSample = 300
)

// Rates sum up a service's latest runs.
type Rates struct {
	Window                            time.Duration
	HandledPerMinute, FailedPerMinute float64
	// Median is that of the runs' durations.
	Median time.Duration
	// Handled and Failed count the runs in equal slices of the window, oldest first.
	Handled, Failed [rateSlices]int
	// Latest holds the newest few runs.
	Latest []history.Record
}

// Rates returns those of each service, in the same order.
func (in *Inspector) Rates(ctx context.Context, services []Service) ([]Rates, error) {
	now := time.Now()
	return each(ctx, services, func(ctx context.Context, s Service) (Rates, error) {
		runs, err := history.Recent(ctx, in.backend, s.Name, history.Query{Since: now.Add(-rateWindow), Limit: rateSample})
		return ratesOf(runs, now), err
	})
}

func ratesOf(runs []history.Record, now time.Time) Rates {
	r := Rates{Window: rateWindow, Latest: runs[:min(len(runs), 10)]}
	if len(runs) == 0 {
		return r
	}
	if len(runs) == rateSample {
		r.Window = max(now.Sub(runs[len(runs)-1].Start), time.Millisecond)
	}
	durations := make([]time.Duration, len(runs))
	for i, run := range runs {
		durations[i] = run.Duration
		slice := rateSlices - 1 - min(max(int(now.Sub(run.Start)*rateSlices/r.Window), 0), rateSlices-1)
		switch run.Outcome {
		case worker.Handled:
			r.Handled[slice]++
			r.HandledPerMinute += 1 / r.Window.Minutes()
		case worker.Failed, worker.Poisoned:
			r.Failed[slice]++
			r.FailedPerMinute += 1 / r.Window.Minutes()
		}
	}
	slices.Sort(durations)
	r.Median = durations[len(durations)/2]
	return r
}
