//go:build linux

package crash

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
)

// killsPerRound is how many random kills share one pause and one outage.
const killsPerRound = 50

// inflictFaults returns when every fault of the plan has struck.
func (c *campaign) inflictFaults() {
	if c.kills == 0 {
		c.dieBeforeSending(0)
		c.pauseUntilOvertaken(0)
		return
	}
	c.weather.setSpacing(c.faultSpacing)
	defer c.weather.setSpacing(0)
	c.teller.send(killer{accountName(0, 0)}, accounts, killerID)
	perRound := cmp.Or(c.killsPerRound, killsPerRound)
	for left, round := c.kills, 0; left > 0 && !c.Failed(); left, round = left-perRound, round+1 {
		c.inflictRound(round, min(left, perRound))
	}
	if c.faultSpacing > 0 {
		c.require("every network fault", func() bool {
			return !slices.ContainsFunc(networkFaults, func(k kind) bool { return c.journal.count(k) == 0 })
		})
	}
}

func (c *campaign) inflictRound(round, kills int) {
	var faults sync.WaitGroup
	var claimed atomic.Int64
	for seat := range fleetSize {
		random := c.random(10 + round*fleetSize + seat)
		faults.Go(func() {
			switch (seat + round) % fleetSize {
			case 0:
				c.pauseUntilOvertaken(seat)
			case 1:
				c.dieBeforeSending(seat)
			}
			for claimed.Add(1) <= int64(kills) {
				c.killAtRandom(seat, random)
			}
		})
	}
	faults.Go(func() {
		before := c.journal.count(killed)
		c.await(*patience, func() bool { return c.journal.count(killed) >= before+kills/3 })
		if c.interrupt != nil {
			c.interrupt(c.lease * 3 / 2)
			c.journal.add(outage)
		}
		if c.disk != nil {
			c.fillDisk()
		}
	})
	faults.Wait()
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// running waits for a seat's worker to be up. It returns nil if the test failed.
func (c *campaign) running(seat int) (p *process) {
	if c.Failed() || !c.require("a worker to start", func() bool {
		p = c.fleet.at(seat)
		return isClosed(p.ready) && !isClosed(p.exited)
	}) {
		return nil
	}
	return p
}

// killAtRandom lets a worker live for a while and then waits for a sign of work,
// since killing an idle one proves little.
func (c *campaign) killAtRandom(seat int, random *rand.Rand) {
	for p := c.running(seat); p != nil; p = c.running(seat) {
		time.Sleep(time.Duration(random.Int64N(int64(2 * *life))))
		select {
		case <-p.busy:
			time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
		case <-time.After(*life):
		}
		p.tell(dieNow)
		if !c.require("a worker to die", func() bool { return isClosed(p.exited) }) || p.wasKilled {
			return
		}
	}
}

// dieBeforeSending has a worker die right after a commit that holds a send.
func (c *campaign) dieBeforeSending(seat int) {
	before := c.journal.count(diedAfterCommit)
	c.require("a death between commit and send", func() bool {
		if c.journal.count(diedAfterCommit) > before {
			return true
		}
		c.fleet.at(seat).tell(dieAfterCommit)
		return false
	})
}

// pauseUntilOvertaken stops a worker inside an account's step until its lease has
// run out and another worker has changed that account. That can take several
// tries: a worker stopped inside a SQLite transaction holds back all the others.
func (c *campaign) pauseUntilOvertaken(seat int) {
	limit := 3*c.lease + 2*time.Second
	var told *process
	c.require("a paused worker to be overtaken", func() bool {
		p := c.fleet.at(seat)
		if p != told {
			told = p
			p.tell(pauseInStep)
		}
		select {
		case e := <-p.pausedAt:
			told, limit = nil, limit+c.lease
			return c.holdPaused(p, e, limit)
		default:
			return false
		}
	})
}

func (c *campaign) holdPaused(p *process, pause event, limit time.Duration) bool {
	var ordering sync.WaitGroup
	defer ordering.Wait()
	ordering.Go(func() { c.teller.order(pause.Subject) })
	time.Sleep(c.lease * 5 / 4)
	isOvertaken := c.await(limit, func() bool { return c.journal.last(committed, pause.Subject).After(pause.At) })
	if isOvertaken {
		c.journal.add(overtaken)
	}
	// A SIGCONT is lost on a worker that was too slow to have stopped yet.
	c.require("a paused worker to resume", func() bool {
		_ = p.cmd.Process.Signal(syscall.SIGCONT)
		return isClosed(p.exited) || c.journal.last(resumed, pause.Subject).After(pause.At)
	})
	time.Sleep(c.lease / 4) // for its late writes, before any kill
	return isOvertaken
}

// fillDisk keeps the disk full from the first refused write until leases run out.
func (c *campaign) fillDisk() {
	before := c.journal.count(diskRefused)
	var until time.Time
	c.require("a write to meet the full disk", func() bool {
		if err := c.disk.fill(c.fleet); err != nil {
			c.Error(err)
		}
		if until.IsZero() && c.journal.count(diskRefused) > before {
			until = time.Now().Add(c.lease * 3 / 2)
		}
		return !until.IsZero() && time.Now().After(until)
	})
	if err := c.disk.free(c.fleet); err != nil {
		c.Error(err)
	}
	c.journal.add(diskFull)
}
