//go:build linux

package crash

import (
	"encoding/json"
	"path"
	"slices"
	"sync"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/run/temporary"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
)

const (
	leakedBlob defect = "a blob outlived housekeeping"
	leakedRow  defect = "a row outlived housekeeping"
)

// auditHousekeeping runs the real housekeeping as if days had passed, and looks at what is left.
func (c *campaign) auditHousekeeping(f findings) {
	c.ageReplyQueues()
	c.keepHouse(time.Now().Add(72 * time.Hour))
	for _, name := range c.blobNames() {
		id := ledger.Escape(path.Base(name))
		switch {
		case c.journal.has(noteFailed, id) && !c.journal.has(uploadNoted, id):
			c.journal.add(unnoted)
		case c.release != "" && !c.journal.has(uploading, id):
			c.journal.add(leftByRelease)
		default:
			f.add(leakedBlob, "%s", name)
		}
	}
	for _, row := range c.rawRows() {
		if !isMeantToStay(row.Key) {
			f.add(leakedRow, "%s: %.200q", row.Key, row.Value)
		}
	}
	if n := count(c.T, c.teller.db, "sagabus_inbox"); n > 0 {
		f.add(leakedRow, "%d marks in the user's database", n)
	}
}

// ageReplyQueues makes those stale that an outage kept their owner from deleting. Their sweep goes by the real clock.
func (c *campaign) ageReplyQueues() {
	registry := ledger.All(seam.Open(c.direct), "~temporary")[0]
	from, to := ledger.Under(ledger.Temporary)
	records, err := registry.List(c.Context(), from, to, ledger.PageSize)
	must(c.T, err)
	for _, record := range records {
		var q temporary.Queue
		must(c.T, record.Decode(&q))
		q.Until = c.began
		record.Payload, err = json.Marshal(q)
		must(c.T, err)
		_, err = registry.Write(c.Context(), record.Overwrite())
		must(c.T, err)
	}
}

// The accounts and the books never end, so they and their index stay.
func isMeantToStay(key string) bool {
	parts := ledger.Parts(key)
	if len(parts) < 3 || parts[1] != accounts && parts[1] != books {
		return key == ledger.Housekeeping
	}
	return parts[0] == ledger.Instance && len(parts) == 3 || parts[0] == ledger.Listing && parts[2] == string(saga.Running)
}

func (c *campaign) keepHouse(cutoff time.Time) {
	// The transactional handlers add the purge of their marks to their services' housekeepers.
	ctx := c.Context()
	w := &worker{settings: c.fleet.settings, probe: &probe{report: c.journal.record}, ctx: ctx, backend: c.direct}
	w.Features = []string{nameOf(tables{})}
	must(c.T, w.register(allFeatures()))
	defer func() { must(c.T, w.close()) }()
	keepers := []housekeeping.Housekeeper{{Backend: seam.Open(c.direct), Service: statements, PoisonQueue: statements + "-poison", Resend: outbox.Resend}}
	for _, service := range []*handlers.HandlersContainer{w.transfers, w.accounts} {
		ready, err := seam.Open(service).Use(ctx)
		must(c.T, err)
		defer ready.Close(ctx)
		keepers = append(keepers, ready.Housekeeper)
	}

	var work sync.WaitGroup
	for _, keeper := range keepers {
		tidier := failures.Tidier{Backend: keeper.Backend, Service: keeper.Service, PoisonQueue: keeper.PoisonQueue}
		rounds := 0
		work.Go(func() {
			c.require("housekeeping", func() bool {
				keeper.RunOnce(ctx, cutoff)
				// One round announces a purge and the next carries it out, and an older one may come first.
				rounds++
				return tidier.Tidy(ctx, cutoff) == nil && rounds > 2 && !slices.ContainsFunc(ledger.All(keeper.Backend, keeper.Service), func(s ledger.Shard) bool {
					isDue, err := s.HasDue(ctx, cutoff)
					return isDue || err != nil
				})
			})
		})
	}
	work.Wait()
}
