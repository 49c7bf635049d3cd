//go:build linux

package crash

import (
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/transport"
)

const (
	wrongPoison   defect = "the poison queues do not hold just the killer and what was declined"
	stuckMessages defect = "the queues never emptied"
)

var services = []string{transfers, accounts, statements}

// settleAndAudit audits once the queues are empty and no worker runs, so that
// nothing can happen any more.
func (c *campaign) settleAndAudit() findings {
	// Counts miss what waits outside the queues. The bank alone has no such work, and may lack a safeguard.
	isMixed := c.faults > 0
	calm := 500 * time.Millisecond
	for deadline := time.Now().Add(*patience); ; c.fleet.start() {
		for seat := range fleetSize {
			c.running(seat)
		}
		started := time.Now()
		// Stopping a worker frees what it holds, and would hide that it never lets go.
		if c.hiddenQueues != nil {
			c.require("every notice", func() bool { return c.journal.subjects(noticed) == c.journal.count(accepted) })
		}
		isQuiet := c.await(min(time.Until(deadline), 10*time.Second+5*c.fleet.settings.Lease), func() bool {
			time.Sleep(200 * time.Millisecond) // counting is dear on a broker
			if min(time.Since(started), time.Since(c.journal.last(stepRan, ""))) < calm || c.backlog() > 0 {
				return false
			}
			return !isMixed || c.depth(accounts+"-poison") > 0 && len(c.teller.audit()) == 0
		})
		c.fleet.drain()
		if !isQuiet && !c.isKillerAtWork(c.fleet.settings.Lease) { // a starved machine cannot renew short leases in time
			c.fleet.settings.Lease = min(3*c.fleet.settings.Lease, longestLease)
		}
		if c.teller.isIdle() { // or the queues might never be empty
			c.fleet.settings.HasTicks = false
		}
		left, isLate := c.backlog(), time.Now().After(deadline) || c.Failed()
		f := c.teller.audit()
		if left > 0 {
			f.add(stuckMessages, "%d are left", left)
			// RabbitMQ does not count a suspect that a worker holds, which waits a while before it runs.
			calm = min(2*calm, 8*time.Second)
		}
		if len(f) > 0 && !isLate && (isMixed || left > 0) {
			c.Logf("not settled yet:\n%s", f)
			continue
		}
		if c.auditPoison(f); len(f) > 0 {
			return f
		}
		c.teller.calls.Wait()
		must(c.T, c.teller.client.Close())
		if c.release != "" {
			c.reseal() // the first left out the sagas that were in a step
		}
		if isMixed {
			c.auditEncryption(f)
		}
		c.auditHousekeeping(f)
		return f
	}
}

func (c *campaign) backlog() (total int) {
	for _, queue := range slices.Concat(c.hiddenQueues, services) {
		total += c.depth(queue)
	}
	return total
}

func (c *campaign) depth(queue string) int {
	var counts transport.Counts
	c.require("a count of "+queue, func() bool {
		var err error
		counts, err = seam.Open(c.direct).Transport.Count(c.Context(), queue)
		return err == nil || errors.Is(err, transport.ErrQueueNotFound)
	})
	return counts.Total
}

func (c *campaign) auditPoison(f findings) {
	for _, service := range services {
		c.collectPoison(service)
	}
	theKiller := [2]string{"crash.killer", killerID}
	if reason := c.poison[theKiller]; c.faults > 0 && !strings.Contains(reason, "died") {
		f.add(wrongPoison, "the killer is missing, or has the wrong reason %q", reason)
	}
	// Two deaths raise the suspicion and five prove it, for each copy that faults
	// have made of the message. They can also lose a few counts.
	if deaths := c.journal.count(killerStruck); deaths > 15+5*c.journal.count(killerPoisoned) {
		f.add(wrongPoison, "the killer struck %d times", deaths)
	}
	for message, reason := range c.poison {
		if message != theKiller && !strings.Contains(reason, declined) {
			f.add(wrongPoison, "%s: %s", message, reason)
		}
	}
}

// collectPoison empties a poison queue as an operator would.
func (c *campaign) collectPoison(service string) {
	ops := admin.New(c.direct)
	c.require("the poison messages of "+service, func() bool {
		if c.depth(service+"-poison") == 0 {
			return true
		}
		list, err := ops.ListPoison(c.Context(), admin.PoisonQuery{Service: service})
		must(c.T, err)
		for _, m := range list.Messages {
			if c.poison[[2]string{m.Type, m.ID}] = m.Error; m.ID == killerID {
				c.journal.add(killerPoisoned)
			}
		}
		if _, err := ops.DeletePoison(c.Context(), list.Messages); !errors.Is(err, admin.ErrNotFound) {
			must(c.T, err)
		}
		return false
	})
}
