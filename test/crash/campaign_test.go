//go:build linux

package crash

import (
	"cmp"
	"context"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/userdbs"
)

type plan struct {
	seed uint64
	// faults is the number of random kills and freezes. With none, the bank runs alone and in the
	// clear, and has only aimed faults: duplicates, a death between commit and send, and a pause.
	faults  int
	without safeguard
	// release, if set, is the worker that a rolling upgrade starts from.
	release string
}

type campaign struct {
	waiter
	plan
	site
	began   time.Time
	journal *journal
	weather *weather
	fleet   *fleet
	teller  *teller
	// direct is the audit's way to the back end.
	direct *backend.Backend
	// poison holds the reason of each poisoned message by its type and id.
	poison map[[2]string]string
	// struck counts the random faults that have begun, and streams the random streams in use.
	struck  atomic.Int64
	streams int
}

// sinceTheRelease are ordered only once every worker is of this build.
func sinceTheRelease() []feature {
	return []feature{&operators{}, joins{}, limits{}, tables{}, schedules{}}
}

func allFeatures() []feature { return slices.Concat(ofTheRelease, sinceTheRelease()) }

func newCampaign(t *testing.T, p plan) *campaign {
	c := &campaign{waiter: waiter{t}, plan: p, began: time.Now(), journal: newJournal(), poison: map[[2]string]string{}}
	c.weather = &weather{journal: c.journal, random: c.random(0)}
	c.fleet = &fleet{t: t, journal: c.journal, log: c.openLog()}
	for seat := range fleetSize {
		c.fleet.programs[seat] = cmp.Or(p.release, thisBuild)
	}
	t.Cleanup(func() {
		t.Logf("seed %d, %s, %d faults:\n%s", p.seed, time.Since(c.began).Round(time.Second), c.journal.faults(), c.journal)
	})
	return c
}

func (c *campaign) startFleet(s settings) {
	s.URL, s.StoreURL, s.Lease, s.Retention, s.Without = c.url, c.storeURL, c.lease, *retention+c.moreRetention, c.without
	c.fleet.settings = s
	c.fleet.start()
	c.Cleanup(func() { c.fleet.end((*process).kill) })
}

// run carries out the plan and returns what the audit finds.
func (c *campaign) run(start func(*testing.T, *weather) site) findings {
	c.site = start(c.T, c.weather)
	c.setUp()
	ctx, closeCounter := context.WithCancel(c.Context())
	var traffic sync.WaitGroup
	traffic.Go(func() { c.teller.serve(ctx) })
	if c.faults > 0 {
		traffic.Go(func() { c.pace(ctx) })
	}
	c.inflictFaults()
	c.require("an order of every kind", c.teller.hasOrderedEverything)
	closeCounter()
	traffic.Wait()
	if c.Failed() {
		c.FailNow()
	}
	c.Logf("the faults are over after %s", time.Since(c.began).Round(time.Second))
	return c.settleAndAudit()
}

// openLog returns the file for the workers' log, whose end a failing test shows.
func (c *campaign) openLog() *os.File {
	log, err := os.OpenFile(filepath.Join(c.ArtifactDir(), "workers.log"), os.O_CREATE|os.O_WRONLY|os.O_APPEND, 0o600)
	must(c.T, err)
	c.Cleanup(func() {
		log.Close()
		if text, _ := os.ReadFile(log.Name()); c.Failed() {
			c.Logf("the workers' log ends:\n%s", text[max(0, len(text)-6000):])
		}
	})
	return log
}

func (c *campaign) setUp() {
	c.teller = &teller{waiter: c.waiter, journal: c.journal, folder: c.TempDir(), random: c.random(1), ordered: map[feature][]int{}}
	database := userdbs.NewSQLite(c.T)
	c.teller.db = database.Open(c.T)
	createAccounts(c.T, c.teller.db)
	s, auditKeys := settings{Folder: c.teller.folder, Database: database, TidyEvery: cmp.Or(c.tidyEvery, time.Second)}, ""
	if c.faults > 0 {
		for _, f := range allFeatures() {
			s.Features = append(s.Features, nameOf(f))
		}
		c.teller.offer(ofTheRelease...)
		s.Keys, s.HasTicks, auditKeys = keys, true, keys
	}
	if c.release != "" {
		s.Keys, s.HasTicks = standbyKeys, false
	}
	// The workers come first, to set up the storage and subscribe.
	if c.startFleet(s); c.running(0) == nil {
		c.FailNow()
	}

	s = c.fleet.settings
	s.TidyEvery, s.Without = 0, ""
	logger := slog.New(slog.NewTextHandler(c.fleet.log, nil))
	var err error
	c.direct, err = backend.Open(c.Context(), c.directURL, append(s.options(logger), backend.WithKeyList(auditKeys))...)
	must(c.T, err)
	c.Cleanup(func() { c.direct.Close() })
	faulty, err := openTapped(s, &probe{report: c.journal.record}, logger)
	must(c.T, err)
	c.teller.direct, c.teller.faulty, c.teller.client = c.direct, faulty, sendonly.New(faulty)
	c.Cleanup(func() {
		c.teller.calls.Wait()
		c.teller.client.Close()
		faulty.Close()
	})
}

// random returns one of the seed's independent streams.
func (c *campaign) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(c.seed, uint64(stream)))
}
