//go:build linux

package crash

import (
	"context"
	"log/slog"
	"math/rand/v2"
	"os"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/sendonly"
)

type plan struct {
	seed uint64
	// kills is the number of random kills. With none, there are only the aimed
	// faults: duplicates, a death between commit and send, and a pause.
	kills   int
	without safeguard
}

type campaign struct {
	*testing.T
	plan
	site
	journal *journal
	weather *weather
	fleet   *fleet
	teller  *teller
	// direct is the audit's way to the back end.
	direct *backend.Backend
	// poison holds the reason of each poisoned message by its type and id.
	poison map[[2]string]string
}

// run carries out a plan and returns what the audit finds.
func run(t *testing.T, start func(*testing.T, *weather) site, p plan) findings {
	c := &campaign{T: t, plan: p, journal: newJournal(), poison: map[[2]string]string{}}
	c.weather = &weather{journal: c.journal, random: c.random(0)}
	c.site = start(t, c.weather)
	began := time.Now()
	defer func() { t.Logf("seed %d, %s:\n%s", p.seed, time.Since(began).Round(time.Second), c.journal) }()
	c.setUp()

	c.fleet.start()
	t.Cleanup(func() { c.fleet.end((*process).kill) })
	ctx, closeCounter := context.WithCancel(t.Context())
	var traffic sync.WaitGroup
	traffic.Go(func() { c.teller.serve(ctx) })
	c.inflictFaults()
	closeCounter()
	traffic.Wait()
	if t.Failed() {
		t.FailNow()
	}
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
	log := c.openLog()
	logger := slog.New(slog.NewTextHandler(log, nil))
	s := settings{URL: c.url, StoreURL: c.storeURL, Lease: c.lease, Without: c.without}
	c.fleet = &fleet{t: c.T, settings: s, journal: c.journal, log: log}

	var err error
	c.direct, err = backend.Open(c.Context(), c.directURL, backend.WithStore(c.storeURL), backend.WithLogger(logger))
	must(c.T, err)
	c.Cleanup(func() { c.direct.Close() })
	faulty, err := (&tap{report: c.journal.record}).open(s, logger)
	must(c.T, err)
	c.Cleanup(func() { faulty.Close() })
	c.teller = &teller{c: c, client: sendonly.New(faulty), random: c.random(1)}
}

// random returns one of the seed's independent streams.
func (c *campaign) random(stream int) *rand.Rand {
	return rand.New(rand.NewPCG(c.seed, uint64(stream)))
}

// await reports whether a condition came true within the limit.
func (c *campaign) await(limit time.Duration, holds func() bool) bool {
	for deadline := time.Now().Add(limit); !holds(); {
		if time.Now().After(deadline) || c.Failed() || !backoff.Sleep(c.Context(), 50*time.Millisecond) {
			return false
		}
	}
	return true
}

// require fails the test, from any goroutine, unless a condition comes true.
func (c *campaign) require(what string, holds func() bool) bool {
	ok := c.await(*patience, holds)
	if !ok && !c.Failed() {
		c.Errorf("gave up waiting for %s", what)
	}
	return ok
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
