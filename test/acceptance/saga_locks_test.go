package acceptance

import (
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// A starter has a mark and no run if, for one, its parent was aborted before it began.
func TestACopyOfAStarterThatDiesWithItsLockLeavesNoRow(t *testing.T) {
	for name, lockLeft := range map[string]time.Duration{"expired": -time.Second, "still held": 20 * time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r := rig.On(t, "memory")
				c := sagaService(r, sagaQuiet)
				r.Send(sagaStart{"k", "a"}, "orders", bus.WithID("twice"))
				r.Start(c)
				r.Drain("orders", c)

				r.Send(sagaStart{"k", "a"}, "orders", bus.WithID("twice"))
				dying := r.Listen("orders", time.Second)
				defer dying.Close()
				taken, err := dying.Receive(r.Context(), 1, time.Second)
				r.Must(err)
				rig.Equal(r, "copies taken", len(taken), 1)
				lock := ledger.Record{Key: ledger.Key(ledger.Instance, "order", "k")}
				lock.Holder, lock.Until = "dead", time.Now().Add(lockLeft).UnixMilli()
				_, err = ledger.For(r.Storage(), "orders", "k").Write(r.Context(), lock.Overwrite())
				r.Must(err)

				r.Start(c)
				r.Drain("orders", c)
				rig.Equal(r, "the lock is left", slices.Contains(r.Rows("orders"), lock.Key), false)
			})
		})
	}
}
