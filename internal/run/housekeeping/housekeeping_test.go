package housekeeping

import (
	"context"
	"errors"
	"log/slog"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// announced returns a keeper whose plan to purge one row is due, and a look at
// that row.
func announced(t *testing.T, earlier ...ledger.Expiry) (_ Housekeeper, exists func() bool) {
	b := storage.New()
	b.Transport, b.Store, b.Blobs = memory.NewTransport(), memory.NewStore(), memory.NewBlobs()
	k, shard := Housekeeper{Backend: b, Service: "orders"}, ledger.For(b, "orders", "")
	ops := []persistence.Op{ledger.Record{Key: "row"}.Save(), shard.Retain(ledger.Expiry{Rows: []string{"row"}})}
	for _, e := range earlier {
		ops = append(ops, shard.Expire(time.Now(), e))
	}
	if _, err := shard.Write(t.Context(), ops...); err != nil {
		t.Fatal(err)
	}
	time.Sleep(b.Retention + time.Second)
	k.RunOnce(t.Context(), time.Now())
	time.Sleep(2 * k.Interval())
	return k, func() bool {
		row, err := shard.Load(t.Context(), "row")
		if err != nil {
			t.Fatal(err)
		}
		return row.Exists()
	}
}

func TestAPlanWaitsUntilTheQueueIsDrainedPastIt(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, exists := announced(t)
		if k.RunOnce(t.Context(), time.Now().Add(-2*k.Interval())); !exists() {
			t.Fatal("the row went while messages from the time of the plan could still come")
		}
		if k.RunOnce(t.Context(), time.Now()); exists() {
			t.Fatal("the row stayed")
		}
	})
}

func TestARefusedResendIsReportedAndKeptAndHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		k, exists := announced(t, ledger.Expiry{Outbox: "mark"})
		var log strings.Builder
		k.Backend.Logger = slog.New(slog.NewTextHandler(&log, nil))
		resends := 0
		k.Resend = func(context.Context, ledger.Shard, string) error {
			resends++
			return storage.Refuse(errors.New("no such queue"))
		}
		for range 3 {
			k.RunOnce(t.Context(), time.Now())
			time.Sleep(k.Interval())
		}
		if exists() || resends != 2 || !strings.Contains(log.String(), "no such queue") {
			t.Fatalf("the later row exists: %t; resends: %d; log: %s", exists(), resends, log.String())
		}
	})
}
