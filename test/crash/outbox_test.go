//go:build linux

package crash

import (
	"context"
	"math/rand/v2"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/inbox"
	"github.com/sagabus/sagabus/test/internal/intercept"
	"github.com/sagabus/sagabus/test/internal/userdbs"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/mariadb"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

// The outbox has a campaign of its own for each dialect, with the bus in an embedded file.

const (
	inboxMark safeguard = "the inbox mark"

	doubled kind = "sends doubled"
)

// tableSite is a running database. Workers reach it through the faults of the network.
type tableSite struct {
	direct, faulty userdbs.Place
	interrupt      func(time.Duration)
}

func behindProxy(t *testing.T, w *weather, direct userdbs.Place, port int, interrupt func(time.Duration)) tableSite {
	address := testserver.Addr(port)
	return tableSite{direct, userdbs.Place{Driver: direct.Driver, Name: strings.Replace(direct.Name, address, w.proxy(t, address), 1)}, interrupt}
}

var tableSites = map[string]func(*testing.T, *weather) tableSite{
	"postgres": func(t *testing.T, w *weather) tableSite {
		server := postgres.Start(t, "deadlock_timeout=50ms")
		return behindProxy(t, w, userdbs.Place{Driver: "pgx", Name: server.URL}, server.Port, restart(server))
	},
	"mariadb": func(t *testing.T, w *weather) tableSite {
		server := mariadb.Start(t)
		server.WriteOut(t)
		return behindProxy(t, w, userdbs.Place{Driver: "mysql", Name: server.NewDatabase(t)}, server.Port, restart(server))
	},
	"sqlite": func(t *testing.T, _ *weather) tableSite {
		place := userdbs.NewSQLite(t)
		return tableSite{direct: place, faulty: place}
	},
}

func TestTransfersInTheUsersTables(t *testing.T) {
	t.Parallel()
	for name, start := range tableSites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := plan{seed: *seed, faults: max(*faults, 1)}
			if defects := runOnTables(t, start, p); len(defects) > 0 {
				t.Errorf("the audit found: %v", defects)
			}
		})
	}
}

func TestTheAuditNoticesAMissingInboxMark(t *testing.T) {
	t.Parallel()
	defects := runOnTables(t, tableSites["sqlite"], plan{seed: *seed, without: inboxMark})
	if t.Logf("the audit found: %v", defects); defects[arrivedTwice] == nil || defects[wrongBalance] == nil {
		t.Errorf("want %q and %q", arrivedTwice, wrongBalance)
	}
}

// tablesAlone has the workers make transfers unasked.
type tablesAlone struct{ tables }

func (tablesAlone) serve(w *worker) error {
	transfer, err := w.serveTables()
	w.tasks = append(w.tasks, func(ctx context.Context) error {
		for w.TableRate > 0 && sleep(ctx, rand.N(2*time.Second/time.Duration(w.TableRate))) {
			if transfer(context.WithoutCancel(ctx)) != nil {
				w.note(callFailed, "")
			}
		}
		return nil
	})
	return err
}

// openDoubling repeats every third send, and dies before a handler's when told to.
func openDoubling(w *worker) (*backend.Backend, error) {
	inbox.SkipMarks = w.Without == inboxMark
	b, err := backend.Open(w.ctx, w.URL, w.options(w.logger)...)
	if err != nil {
		return nil, err
	}
	drivers := seam.Open(b)
	drivers.Transport = intercept.Transport(drivers.Transport, func(c intercept.Call, do func() error) error {
		if c.Name != "send" {
			return do()
		}
		if c.Messages[0].Queue == transfers && w.mustDie.Load() {
			w.die(diedAfterCommit)
		}
		if rand.N(3) == 0 && do() == nil {
			w.note(doubled, "")
		}
		return do()
	})
	return b, nil
}

// runOnTables carries out a plan, and returns what the audit finds.
func runOnTables(t *testing.T, start func(*testing.T, *weather) tableSite, p plan) findings {
	c := newCampaign(t, p)
	database := start(t, c.weather)
	db := database.direct.Open(t)
	db.SetMaxIdleConns(0) // they would not outlive a restart
	createAccounts(t, db)
	c.site = site{url: sqliteIn(t.TempDir()), lease: time.Second, interrupt: database.interrupt}
	var err error
	c.direct, err = backend.Open(t.Context(), c.url)
	must(t, err)
	defer c.direct.Close()

	c.startFleet(settings{Features: []string{nameOf(tablesAlone{})}, Database: database.faulty, TableRate: *rate})
	c.inflictOnTables()
	c.fleet.drain()
	if t.Failed() {
		t.FailNow()
	}

	c.fleet.settings.TableRate = 0
	c.fleet.start()
	// In the order of a transfer's way, so that none slips between two looks.
	c.await(*patience, func() bool { return count(t, db, "sagabus_outbox")+c.depth(accounts)+c.depth(transfers) == 0 })
	c.fleet.drain()

	t.Logf("%d transfers were committed, and the inbox has %d marks", count(t, db, "transfers"), count(t, db, "sagabus_inbox"))
	f := findings{}
	if n := c.depth(accounts+"-poison") + c.depth(transfers+"-poison"); n > 0 {
		f.add(wrongPoison, "%d messages", n)
	}
	if n := c.backlog(); n > 0 {
		f.add(stuckMessages, "%d are left", n)
	}
	auditTables(t, db, f)
	return f
}

// inflictOnTables has one restart of the database, and one aimed death, in each round of random faults.
func (c *campaign) inflictOnTables() {
	const perRound, faultSpacing = 20, 400
	c.dieBeforeSending(0)
	if c.interrupt != nil {
		c.weather.setSpacing(faultSpacing)
		defer c.weather.setSpacing(0)
	}
	for left := c.faults; left > 0 && !c.Failed(); left -= perRound {
		var beside sync.WaitGroup
		beside.Go(func() { c.takeStorageAway(min(left, perRound)/3, c.lease/2) })
		c.inflictAtRandom(min(left, perRound), func(seat int) {
			if seat == 0 && left < c.faults {
				c.dieBeforeSending(seat)
			}
		})
		beside.Wait()
	}
	c.require("duplicates and rollbacks", func() bool { return c.journal.count(doubled) >= 15 && c.journal.count(rolledBack) >= 3 })
}
