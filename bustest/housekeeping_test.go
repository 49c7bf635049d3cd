package bustest_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/saga"
)

// buysOnce makes one purchase and lets a month pass. A second run of the saga would
// charge under a new id.
func buysOnce(w *bustest.World) {
	charges := map[string]bool{}
	w.Start(
		serviceWith("bank", func(b *bus.Bus, m Charge) error {
			charges[b.Message().ID] = true
			return b.Reply(Charged(m))
		}),
		shopWith(func(_ context.Context, s *saga.Instance[Purchase], m Buy) error {
			return s.Send(Charge(m), "bank", bus.WithID(m.ID+time.Now().Format(time.DateOnly)))
		}, func(d *saga.Definition[Purchase]) {
			saga.OnReply(d, func(_ context.Context, s *saga.Instance[Purchase], _ Charged) error {
				s.Complete()
				return nil
			})
		}))
	w.Send(Buy{ID: "1"}, "shop")
	w.Settle()
	w.Advance(30 * 24 * time.Hour)
	if len(charges) != 1 {
		w.Errorf("the card was charged %d times", len(charges))
	}
}

func TestHousekeepingPurgesAFinishedSagaThatSagaStillShows(t *testing.T) {
	bustest.Run(t, func(w *bustest.World) {
		buysOnce(w)
		if _, err := saga.NewReader[Purchase](w.Backend(), "shop", "purchase").Get(w.Context(), "1"); !errors.Is(err, saga.ErrNotFound) {
			w.Errorf("reading the saga after a month gave %v", err)
		}
		if got := bustest.Saga[Purchase](w, "shop", "purchase", "1"); got.Status != saga.Completed {
			w.Errorf("the purchase shows as %q", got.Status)
		}
	})
}

func TestExploringFindsAPurgeThatComesTooEarly(t *testing.T) {
	bustest.Explore(t, buysOnce)

	bustest.PlantEarlyPurge(t)
	bustest.Run(t, buysOnce)
	found := bustest.Find(t, buysOnce)
	if found == nil {
		t.Fatal("the early purge was not found")
	}
	t.Log(found)
	if !strings.Contains(found.Reason, "charged 2 times") || !strings.Contains(found.Trace, "forgets messages") {
		t.Error("want a second charge after a purge")
	}
	if replay := bustest.Find(t, buysOnce, bustest.WithSeed(found.Seed)); replay == nil || *replay != *found {
		t.Errorf("the seed replays as %v", replay)
	}
}
