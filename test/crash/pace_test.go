//go:build linux

package crash

import (
	"context"
	"fmt"
	"time"
)

const (
	rests kind = "rests for the workers to catch up"

	// longestLease is enough for a starved machine to renew in time.
	longestLease = 20 * time.Second
)

// pace rests the traffic and the random faults whenever a transfer has waited too long, until
// all are decided. So no copy is held up for a retention period, and a slow machine gets on.
func (c *campaign) pace(ctx context.Context) {
	decided := 0
	// longestWait is that of the oldest undecided transfer.
	longestWait := func() time.Duration {
		for c.journal.has(noticed, fmt.Sprint("t", decided)) {
			decided++
		}
		if since := c.journal.last(accepted, fmt.Sprint("t", decided)); !since.IsZero() {
			return time.Since(since)
		}
		return 0
	}
	for tolerated := max(min(*retention/6, 40*time.Second), 8*time.Second+2*c.lease); sleep(ctx, 200*time.Millisecond); {
		if longestWait() < tolerated {
			continue
		}
		c.journal.add(rests)
		c.rest(true)
		for lease := c.lease; !c.await(5*time.Second+3*lease, func() bool { return ctx.Err() != nil || longestWait() == 0 }) && !c.Failed(); {
			if c.isKillerAtWork(lease) {
				continue
			}
			lease = min(3*lease, longestLease)
			c.fleet.change(func() { c.fleet.settings.Lease = lease })
			c.fleet.tell(stop)
		}
		if c.rest(false); ctx.Err() == nil {
			c.fleet.change(func() { c.fleet.settings.Lease = c.lease })
		}
	}
}

// isKillerAtWork explains a delay that a longer lease would only add to.
func (c *campaign) isKillerAtWork(lease time.Duration) bool {
	return time.Since(c.journal.last(killerStruck, "")) < 3*lease
}

func (c *campaign) rest(isOn bool) {
	c.teller.isResting.Store(isOn)
	c.weather.isResting.Store(isOn)
}
