package postgres

import (
	"testing"
	"time"
)

// An old snapshot keeps every handled message in the index, so a search costs more
// the further back it starts.
func TestSweepsTakeLittleOfTheTimeAndLeaveNoGap(t *testing.T) {
	const costPerSecondOfRows = 2 * time.Millisecond
	began := time.Date(2030, 1, 1, 0, 0, 0, 0, time.UTC)
	var p position
	var sweeping time.Duration
	now, lastSweep, lastFullSweep := began, began, began
	for now.Sub(began) < 10*time.Minute {
		kind, since := p.next(now)
		if kind != onward && since.After(lastSweep.Add(-nearReach)) {
			t.Fatalf("a sweep starts at %v, and the one before reached %v", since, lastSweep)
		}
		took := time.Duration(min(now.Sub(since), now.Sub(began)).Seconds() * float64(costPerSecondOfRows))
		p.advance(kind, now.Add(took), took, now)
		if kind != onward {
			sweeping, lastSweep = sweeping+took, now
		}
		if kind == fullSweep {
			lastFullSweep = now
		}
		now = now.Add(took + time.Millisecond)
		if now.Sub(lastSweep) > 2*time.Second || now.Sub(lastFullSweep) > longestFullPause {
			t.Fatalf("at %v, the last sweep was at %v and the last full one at %v", now, lastSweep, lastFullSweep)
		}
	}
	if share := sweeping.Seconds() / now.Sub(began).Seconds(); share > 0.1 {
		t.Errorf("sweeps took %.0f%% of the time", 100*share)
	}
}
