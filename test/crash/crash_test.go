//go:build linux

package crash

import (
	"flag"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
)

var (
	faults    = flag.Int("faults", 6, "random kills and freezes on each back end")
	seed      = flag.Uint64("seed", 1, "seed of the transfers and the faults")
	life      = flag.Duration("life", 500*time.Millisecond, "mean time from a worker's start to its next random fault")
	retention = flag.Duration("retention", 10*time.Minute, "the retention period; a copy that the faults hold up for longer takes effect twice")
	upgrade   = flag.Bool("upgrade", false, "begin with a rolling upgrade on every back end of the last release, and not only on SQLite")
	mayMount  = flag.Bool("mount", true, "fill a real tmpfs, where mounting is allowed")
)

func TestMain(m *testing.M) {
	actAsWorker(func(w *worker) (*backend.Backend, error) {
		if slices.Contains(w.Features, nameOf(tablesAlone{})) {
			return openDoubling(w)
		}
		return openTapped(w.settings, w.probe, w.logger)
	}, append(allFeatures(), tablesAlone{}))
	_ = flag.Set("test.parallel", "8") // a default: the runs mostly wait
	m.Run()
}

func TestTheBooksBalanceAfterCrashes(t *testing.T) {
	t.Parallel()
	var total, onTheNetwork atomic.Int64
	t.Cleanup(func() { t.Logf("%d faults in all, and %d more on the network", total.Load(), onTheNetwork.Load()) })
	for _, s := range sites {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			p := plan{seed: *seed, faults: max(*faults, 1)}
			if s.name == "sqlite" || *upgrade && s.name != "postgres" {
				p.release = buildRelease(t)
			}
			c := newCampaign(t, p)
			if f := c.run(s.start); len(f) > 0 {
				t.Errorf("the audit found:\n%s", f)
			}
			total.Add(int64(c.journal.faults()))
			for _, k := range networkFaults {
				onTheNetwork.Add(int64(c.journal.count(k)))
			}
		})
	}
}

func TestTheAuditNoticesAMissingSafeguard(t *testing.T) {
	t.Parallel()
	for without, want := range map[safeguard][]defect{
		"nothing": nil,
		// A second order joins its transfer if that still runs, or else repeats it.
		handledMark: {wrongSteps, surplusEntry},
		fence:       {lostEntry},
		storedSends: {lostEntry},
	} {
		t.Run("without "+string(without), func(t *testing.T) {
			t.Parallel()
			f := newCampaign(t, plan{seed: *seed, without: without}).run(onSQLite)
			t.Logf("the audit found:\n%s", f)
			isFound := slices.ContainsFunc(want, func(d defect) bool { return f[d] != nil })
			if !isFound && len(want)+len(f) > 0 {
				t.Errorf("want one of %q", want)
			}
		})
	}
}
