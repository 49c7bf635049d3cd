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

const (
	// faultsPerRound is how many random faults share one of each aimed fault.
	faultsPerRound = 50
	// freezeEvery is which of the random faults are freezes. The others are kills.
	freezeEvery = 10

	killerID = "killer"
)

// inflictFaults returns when every fault of the plan has struck.
func (c *campaign) inflictFaults() {
	if c.faults == 0 {
		c.dieBeforeSending(0)
		c.pauseUntilOvertaken(0)
		return
	}
	c.weather.setSpacing(c.faultSpacing)
	defer c.weather.setSpacing(0)
	left := c.faults
	if c.release != "" {
		left = max(left-c.upgrade(), fleetSize)
	}
	c.teller.offer(sinceTheRelease()...)
	c.teller.send(killer{accountName(0, 0)}, accounts, killerID)
	perRound := cmp.Or(c.faultsPerRound, faultsPerRound)
	for round := 0; left > 0 && !c.Failed(); left, round = left-perRound, round+1 {
		c.inflictRound(round, min(left, perRound))
	}
	if c.faultSpacing > 0 {
		c.require("every network fault", func() bool {
			return !slices.ContainsFunc(networkFaults, func(k kind) bool { return c.journal.count(k) == 0 })
		})
	}
}

func (c *campaign) inflictRound(round, faults int) {
	var beside sync.WaitGroup
	defer beside.Wait()
	beside.Go(c.killInPurge)
	beside.Go(func() { c.takeStorageAway(faults/3, c.lease*3/2) })
	c.inflictAtRandom(faults, func(seat int) {
		switch (seat + round) % fleetSize {
		case 0:
			c.pauseUntilOvertaken(seat)
		case 1:
			c.dieBeforeSending(seat)
		}
	})
}

// inflictAtRandom shares kills and freezes among the seats. Each has its aimed fault first, if there is one.
func (c *campaign) inflictAtRandom(faults int, aim func(seat int)) {
	var seats sync.WaitGroup
	var claimed atomic.Int64
	for seat := range fleetSize {
		c.streams++
		random := c.random(10 + c.streams)
		seats.Go(func() {
			if aim != nil {
				aim(seat)
			}
			for claimed.Add(1) <= int64(faults) {
				c.require("the workers to catch up", func() bool { return !c.weather.isResting.Load() })
				if c.struck.Add(1)%freezeEvery == 2 {
					c.freezeAtRandom(seat, random)
				} else {
					c.killAtRandom(seat, random)
				}
			}
		})
	}
	seats.Wait()
}

// takeStorageAway has the site's outage, after some more random kills.
func (c *campaign) takeStorageAway(after int, d time.Duration) {
	before := c.journal.count(killed)
	c.await(*patience, func() bool { return c.journal.count(killed) >= before+after })
	if c.interrupt != nil {
		c.interrupt(d)
		c.journal.add(outage)
	}
	if c.disk != nil {
		c.fillDisk()
	}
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

// awaitMoment lets a worker live for a while, now and then for long enough to keep house.
// Then it waits for a sign of work, since striking an idle one proves little.
func awaitMoment(p *process, random *rand.Rand) {
	time.Sleep(time.Duration(min(random.ExpFloat64(), 4) * float64(*life)))
	select {
	case <-p.busy:
		time.Sleep(time.Duration(random.Int64N(int64(3 * time.Millisecond))))
	case <-time.After(*life):
	}
}

// freezeAtRandom stops a worker for longer than its lease, wherever it is.
func (c *campaign) freezeAtRandom(seat int, random *rand.Rand) {
	for p := c.running(seat); p != nil; p = c.running(seat) {
		if awaitMoment(p, random); p.cmd.Process.Signal(syscall.SIGSTOP) != nil {
			continue
		}
		time.Sleep(p.lease*5/4 + time.Duration(random.Int64N(int64(p.lease/2))))
		if p.cmd.Process.Signal(syscall.SIGCONT) == nil {
			c.journal.add(frozen)
			time.Sleep(c.lease / 4) // for its late writes, before any kill
			return
		}
	}
}

// killInPurge has whichever worker next purges something die halfway, with the lock of housekeeping.
func (c *campaign) killInPurge() {
	before := c.journal.count(diedInPurge)
	defer c.fleet.tell(survivePurges)
	c.require("a death in a purge", func() bool {
		c.fleet.tell(dieInPurge)
		time.Sleep(200 * time.Millisecond) // a frozen worker's pipe must not fill up
		return c.journal.count(diedInPurge) > before
	})
}

func (c *campaign) killAtRandom(seat int, random *rand.Rand) {
	for p := c.running(seat); p != nil; p = c.running(seat) {
		awaitMoment(p, random)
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
	ordering.Go(func() { c.teller.transfer(pause.Subject) })
	time.Sleep(p.lease * 5 / 4)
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
