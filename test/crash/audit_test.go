//go:build linux

package crash

import (
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/transport"
)

// defect is a way in which a guarantee can be broken.
type defect string

const (
	lostMessage   defect = "an accepted message was lost"
	unfinished    defect = "a transfer never ended"
	wrongSteps    defect = "a transfer took impossible steps"
	lostEntry     defect = "a stored send has no effect"
	surplusEntry  defect = "an effect is doubled, or comes from a discarded step"
	unbalanced    defect = "the books do not balance"
	wrongPoison   defect = "the poison queues do not hold just the killer"
	leakedBlob    defect = "a blob outlived housekeeping"
	leakedRow     defect = "a row outlived housekeeping"
	stuckMessages defect = "the queues never emptied"
)

// findings lists the cases of each defect.
type findings map[defect][]string

func (f findings) add(d defect, format string, args ...any) {
	f[d] = append(f[d], fmt.Sprintf(format, args...))
}

func (f findings) String() string {
	var text strings.Builder
	for d, cases := range f {
		fmt.Fprintf(&text, "%s (%d): %s\n", d, len(cases), strings.Join(cases[:min(len(cases), 5)], "; "))
	}
	return text.String()
}

var services = []string{transfers, accounts}

// settleAndAudit audits once the queues are empty and no worker runs, so that
// nothing can happen any more.
func (c *campaign) settleAndAudit() findings {
	for deadline := time.Now().Add(*patience); ; c.fleet.start() {
		for seat := range fleetSize {
			c.running(seat)
		}
		// Stopping a worker frees what it holds, and would hide that it never lets go.
		if c.hiddenQueues != nil {
			c.require("every notice", func() bool { return c.journal.subjects(noticed) == c.journal.count(accepted) })
		}
		isQuiet := c.await(min(time.Until(deadline), 10*time.Second+5*c.fleet.settings.Lease), func() bool {
			time.Sleep(200 * time.Millisecond) // counting is dear on a broker
			return time.Since(c.journal.last(stepRan, "")) > 500*time.Millisecond && c.backlog() == 0
		})
		c.fleet.drain()
		if !isQuiet { // a starved machine cannot renew short leases in time
			c.fleet.settings.Lease = min(3*c.fleet.settings.Lease, 20*time.Second)
		}
		left, isLate := c.backlog(), time.Now().After(deadline) || c.Failed()
		if left > 0 && !isLate {
			continue
		}
		f := findings{}
		if left > 0 {
			f.add(stuckMessages, "%d are left", left)
			return f
		}
		c.auditBooks(f)
		c.auditPayrolls(f)
		c.auditPoison(f)
		if len(f) == 0 {
			c.auditHousekeeping(f)
			return f
		}
		// Where counts miss some messages, those may still be on their way.
		if c.hiddenQueues == nil || isLate {
			return f
		}
		time.Sleep(time.Second)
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

func (c *campaign) auditBooks(f findings) {
	// due counts each entry up for a stored send, and down for a booking.
	due, balances := map[entry]int{}, map[string]int{}
	outcomes := map[string]int{}
	reader := saga.NewReader[transfer](c.direct, transfers, transfers)
	for _, o := range c.teller.orders {
		t, err := reader.Get(c.Context(), o.ID)
		if errors.Is(err, saga.ErrNotFound) {
			f.add(lostMessage, "the order %s", o.ID)
			continue
		}
		must(c.T, err)
		c.auditTransfer(f, o, t)
		outcomes[strings.Join(t.Data.Steps, " ")]++
		entries, moved := t.Data.Sent, 0
		switch t.Status {
		case saga.Aborted:
			entries = append(entries, t.Data.Undo...)
		case saga.Completed:
			moved = o.Amount
		}
		balances[o.From] -= moved
		balances[o.To] += moved
		for _, e := range entries {
			due[e]++
		}
	}
	c.Logf("transfers by their steps: %v", outcomes)

	for name, want := range balances {
		a, err := saga.NewReader[account](c.direct, accounts, accounts).Get(c.Context(), name)
		if !errors.Is(err, saga.ErrNotFound) {
			must(c.T, err)
		}
		if a.Data.Balance != want {
			f.add(unbalanced, "%s holds %d, not %d", name, a.Data.Balance, want)
		}
		for _, e := range a.Data.Entries {
			due[e]--
		}
	}
	for e, n := range due {
		if n > 0 {
			f.add(lostEntry, "%d on %s for %s", e.Amount, e.Account, e.Transfer)
		} else if n < 0 {
			f.add(surplusEntry, "%d on %s for %s", e.Amount, e.Account, e.Transfer)
		}
	}
}

func (c *campaign) auditTransfer(f findings, o order, t saga.Snapshot[transfer]) {
	if t.Status != saga.Completed && t.Status != saga.Aborted {
		f.add(unfinished, "%s is %s after %v", o.ID, t.Status, t.Data.Steps)
		return
	}
	hasDeadline := o.Deadline > 0 && t.UpdatedAt.Sub(t.StartedAt) >= o.Deadline
	isPossible := map[string]bool{
		"completed: open debited credited": o.Answer == confirm,
		"aborted: open debited objected":   o.Answer == object,
		"aborted: open debited overdue":    hasDeadline,
		"aborted: open overdue":            hasDeadline,
	}
	if path := string(t.Status) + ": " + strings.Join(t.Data.Steps, " "); !isPossible[path] {
		f.add(wrongSteps, "%s is %s", o.ID, path)
	}
	if t.Data.Order != o {
		f.add(lostMessage, "the content of the order %s", o.ID)
	}
	if c.journal.last(noticed, o.ID).IsZero() {
		f.add(lostMessage, "the notice of %s", o.ID)
	}
}

func (c *campaign) auditPoison(f findings) {
	for _, service := range services {
		c.collectPoison(service + "-poison")
	}
	theKiller := [2]string{"crash.killer", killerID}
	if reason := c.poison[theKiller]; c.kills > 0 && !strings.Contains(reason, "died") {
		f.add(wrongPoison, "the killer is missing, or has the wrong reason %q", reason)
	}
	// Two deaths raise the suspicion and five prove it, for each copy that faults
	// have made of the message. They can also lose a few counts.
	if deaths := c.journal.count(killerStruck); deaths > 15+5*c.journal.count(poisoned) {
		f.add(wrongPoison, "the killer struck %d times", deaths)
	}
	for message, reason := range c.poison {
		if message != theKiller {
			f.add(wrongPoison, "%s: %s", message, reason)
		}
	}
}

func (c *campaign) collectPoison(queue string) {
	left := c.depth(queue)
	if left == 0 {
		return
	}
	receiver, err := seam.Open(c.direct).Transport.Listen(c.Context(), queue, transport.ListenOptions{Lease: time.Minute, Prefetch: 1})
	must(c.T, err)
	defer receiver.Close()
	c.require("the messages in "+queue, func() bool {
		batch, err := receiver.Receive(c.Context(), 1, time.Second)
		must(c.T, err)
		for _, d := range batch {
			e, err := envelope.Parse(d.Body)
			must(c.T, err)
			c.poison[[2]string{e.Type, e.ID}] = e.Failure.Error
			must(c.T, d.Lease.Ack(c.Context()))
			c.journal.add(poisoned)
			left--
		}
		return left == 0
	})
}

// auditHousekeeping runs the real housekeeping as if the retention had passed.
func (c *campaign) auditHousekeeping(f findings) {
	b := *seam.Open(c.direct)
	cutoff := time.Now().Add(3 * b.Retention)
	b.TemporaryIdle = time.Second // shortens the wait between a purge's two rounds
	var keepers sync.WaitGroup
	for _, service := range services {
		keeper := housekeeping.Housekeeper{Backend: &b, Service: service, PoisonQueue: service + "-poison", Resend: outbox.Resend}
		keepers.Go(func() {
			c.require("housekeeping", func() bool {
				keeper.RunOnce(c.Context(), cutoff)
				return !slices.ContainsFunc(ledger.All(&b, service), func(s ledger.Shard) bool {
					isDue, err := s.HasDue(c.Context(), cutoff)
					return isDue || err != nil
				})
			})
		})
	}
	keepers.Wait()

	blobs, err := b.Blobs.(claimcheck.Lister).Names(c.Context(), b.Blob("").Container)
	must(c.T, err)
	for _, name := range blobs {
		if c.journal.last(uploadNoted, ledger.Escape(path.Base(name))).IsZero() {
			c.journal.add(unnoted)
		} else {
			f.add(leakedBlob, "%s", name)
		}
	}
	// Accounts never end, so they and their index stay.
	stays := ledger.Key(ledger.Listing, accounts, string(saga.Running))
	for _, shard := range slices.Concat(ledger.All(&b, transfers), ledger.All(&b, accounts)) {
		must(c.T, shard.Pages(c.Context(), "-", "~", func(page []ledger.Record) error {
			for _, r := range page {
				if !isAccount(r.Key) && !strings.HasPrefix(r.Key, stays) && r.Key != ledger.Housekeeping {
					f.add(leakedRow, "%s", r.Key)
				}
			}
			return nil
		}))
	}
}
