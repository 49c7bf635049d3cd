//go:build linux

package crash

import (
	"database/sql"
	"flag"
	"fmt"
	"maps"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/userdbs"
	"github.com/sagabus/sagabus/test/testserver"
	"github.com/sagabus/sagabus/test/testserver/mariadb"
	"github.com/sagabus/sagabus/test/testserver/postgres"
)

var withoutMark = flag.Bool("without-inbox-mark", false, "turn the inbox mark off in TestTransfersInTheUsersTables, which must then fail")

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
	for name, start := range tableSites {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			p := plan{seed: *seed, kills: max(*kills, 1)}
			if *withoutMark {
				p.without = inboxMark
			}
			if defects := runOnTables(t, start, p); len(defects) > 0 {
				t.Errorf("the audit found: %v", defects)
			}
		})
	}
}

func TestTheAuditNoticesAMissingInboxMark(t *testing.T) {
	t.Parallel()
	defects := runOnTables(t, tableSites["sqlite"], plan{seed: *seed, without: inboxMark})
	if t.Logf("the audit found: %v", defects); defects[arrivedTwice] == 0 || defects[wrongBalance] == 0 {
		t.Errorf("want %q and %q", arrivedTwice, wrongBalance)
	}
}

const (
	arrivedTwice = "transfers that arrived twice"
	wrongBalance = "accounts with a wrong balance"
)

// tableAudit counts what must not exist.
var tableAudit = map[string]string{
	arrivedTwice:                        "(SELECT id FROM arrivals GROUP BY id HAVING count(*) > 1) twice",
	"transfers confirmed twice":         "(SELECT id FROM confirmations GROUP BY id HAVING count(*) > 1) twice",
	"transfers that never arrived":      "transfers WHERE id NOT IN (SELECT id FROM arrivals)",
	"transfers never confirmed":         "transfers WHERE id NOT IN (SELECT id FROM confirmations)",
	"arrivals that were rolled back":    "arrivals WHERE id NOT IN (SELECT id FROM transfers)",
	"arrivals out of a session's order": "arrivals a JOIN transfers t ON t.id = a.id WHERE t.source % 2 = 0 AND a.place <> t.place",
	"rows left in the outbox":           "sagabus_outbox",
	wrongBalance: `accounts a WHERE balance <> (SELECT coalesce(sum(cents), 0) FROM transfers WHERE target = a.id)
		- (SELECT coalesce(sum(cents), 0) FROM transfers WHERE source = a.id)`,
}

// runOnTables carries out a plan, and returns how many there are of each defect that it finds.
func runOnTables(t *testing.T, start func(*testing.T, *weather) tableSite, p plan) map[string]int {
	c := &campaign{T: t, plan: p, journal: newJournal()}
	c.weather = &weather{journal: c.journal, random: c.random(0)}
	tables := start(t, c.weather)
	db := tables.direct.Open(t)
	db.SetMaxIdleConns(0) // they would not outlive a restart
	createAccounts(t, db)
	count := func(from string) (n int) {
		must(t, db.QueryRowContext(t.Context(), "SELECT count(*) FROM "+from).Scan(&n))
		return n
	}
	c.site = site{url: sqliteIn(t.TempDir()), lease: time.Second, interrupt: tables.interrupt}
	b, err := backend.Open(t.Context(), c.url)
	must(t, err)
	defer b.Close()
	c.fleet = &fleet{t: t, journal: c.journal, log: c.openLog(), settings: settings{
		URL: c.url, Lease: c.lease, Without: p.without, Tables: &tableSettings{Place: tables.faulty, Rate: *rate},
	}}
	began := time.Now()
	defer func() { t.Logf("seed %d, %s:\n%s", p.seed, time.Since(began).Round(time.Second), c.journal) }()

	c.fleet.start()
	t.Cleanup(func() { c.fleet.end((*process).kill) })
	c.inflictOnTables()
	c.fleet.drain()
	if t.Failed() {
		t.FailNow()
	}

	c.fleet.settings.Tables.Rate = 0
	c.fleet.start()
	depth := func(queues ...string) (n int) {
		for _, queue := range queues {
			counts, err := seam.Open(b).Transport.Count(t.Context(), queue)
			if n += counts.Total; !storage.IsRefusal(err) {
				must(t, err)
			}
		}
		return n
	}
	// In the order of a transfer's way, so that none slips between two looks.
	c.await(*patience, func() bool { return count("sagabus_outbox")+depth(credits, confirmations) == 0 })
	c.fleet.drain()

	t.Logf("%d transfers were committed, and the inbox has %d marks", count("transfers"), count("sagabus_inbox"))
	defects := map[string]int{"poison messages": depth(credits+"-poison", confirmations+"-poison"), "messages left": depth(credits, confirmations)}
	for name, from := range tableAudit {
		defects[name] = count(from)
	}
	maps.DeleteFunc(defects, func(_ string, n int) bool { return n == 0 })
	return defects
}

func createAccounts(t *testing.T, db *sql.DB) {
	statements := []string{
		"CREATE TABLE accounts (id int PRIMARY KEY, balance int, sent int, arrived int)",
		"CREATE TABLE transfers (id varchar(32) PRIMARY KEY, source int, target int, cents int, place int)",
		// These two have no key, which would hide a second run.
		"CREATE TABLE arrivals (id varchar(32) NOT NULL, place int)",
		"CREATE TABLE confirmations (id varchar(32) NOT NULL)",
	}
	for id := range tableAccounts {
		statements = append(statements, fmt.Sprintf("INSERT INTO accounts VALUES (%d, 0, 0, 0)", id))
	}
	for _, statement := range statements {
		_, err := db.ExecContext(t.Context(), statement)
		must(t, err)
	}
}

// inflictOnTables has one restart of the database, and one aimed death, in each round of kills.
func (c *campaign) inflictOnTables() {
	const killsPerRestart, faultSpacing = 20, 400
	c.dieBeforeSending(0)
	if c.interrupt != nil {
		c.weather.setSpacing(faultSpacing)
		defer c.weather.setSpacing(0)
	}
	for left, round := c.kills, 0; left > 0 && !c.Failed(); left, round = left-killsPerRestart, round+1 {
		var faults sync.WaitGroup
		var claimed atomic.Int64
		kills, before := min(left, killsPerRestart), c.journal.count(killed)
		for seat := range fleetSize {
			random := c.random(10 + round*fleetSize + seat)
			faults.Go(func() {
				if seat == 0 && round > 0 {
					c.dieBeforeSending(seat)
				}
				for claimed.Add(1) <= int64(kills) {
					c.killAtRandom(seat, random)
				}
			})
		}
		if c.interrupt != nil && c.await(*patience, func() bool { return c.journal.count(killed) >= before+kills/3 }) {
			c.interrupt(c.lease / 2)
			c.journal.add(outage)
		}
		faults.Wait()
	}
	c.require("duplicates and rollbacks", func() bool { return c.journal.count(doubled) >= 15 && c.journal.count(rolledBack) >= 3 })
}
