package acceptance

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// startOld starts processes of a build that handles only answers.
func startOld(r *rig.Rig, n int, opts ...handlers.Option) {
	for range n {
		c := r.Container("notes", opts...)
		rig.Collect[Answer](c)
		r.Start(c)
	}
}

// poisonAtOnce leaves nothing but the list of live processes to save a message.
var poisonAtOnce = handlers.WithUnknownTypeWait(0)

var _ = scenarios(
	rig.Scenario{Name: "a new type reaches the one process that handles it, and is poisoned once that is gone", Run: func(r *rig.Rig) {
		const n = 20
		startOld(r, 4, poisonAtOnce)
		canary := r.Container("notes")
		got := rig.Collect[Note](canary)
		r.Start(canary)
		sendNotes(r, "notes", n)
		inOrder := sendNotes(r, "notes", 3, bus.InSession("s"))
		inSession := slices.DeleteFunc(got.Await(r, n+3), func(g rig.Got[Note]) bool { return g.Session == "" })
		rig.Equal(r, "the session", texts(inSession), inOrder)
		r.Stop(canary)
		rig.Equal(r, "poison", r.Depth("notes-poison"), 0)
		startOld(r, 1, poisonAtOnce)
		r.Send(Note{"orphan"}, "notes")
		r.Contains(r.Poison("notes", 1)[0].Failure.Error, "no handler for the type")
	}},

	rig.Scenario{Name: "a new saga gets its timeouts and replies beside a build that has other uses for their types", Run: func(r *rig.Rig) {
		var stolen, notes rig.List[string]
		for range 2 {
			old := r.Container("orders", poisonAtOnce)
			handlers.RegisterFunc(old, func(_ context.Context, _ *bus.Bus, m sagaAnswer) error {
				stolen.Add(m.Note)
				return nil
			})
			rig.Collect[sagaTick](old)
			r.Start(old)
		}
		helper := r.Container("helper")
		handlers.RegisterFunc(helper, func(_ context.Context, b *bus.Bus, _ sagaOut) error { return b.Reply(sagaAnswer{"answer"}) })
		r.Start(helper, sagaService(r, sagaAct(func(_ context.Context, s *saga.Instance[sagaData], note string) error {
			switch notes.Add(note); note {
			case "start":
				return s.Send(sagaOut{}, "helper")
			case "answer":
				return s.SetTimeout(sagaTick{"end"}, time.Millisecond)
			}
			return nil
		})))
		for _, key := range []string{"a", "b", "c"} {
			r.Send(sagaStart{key, "start"}, "orders")
		}
		notes.Await(r, 9)
		rig.Equal(r, "replies to the old build, and poison", []int{len(stolen.All()), r.Depth("orders-poison")}, []int{0, 0})
	}},
)

func TestCanary(t *testing.T) {
	slowPolls := handlers.WithMaxPollInterval(3 * time.Second)
	for name, hasStore := range map[string]bool{"with a store": true, "with no store": false} {
		inVirtualTime(t, "one idle process in ten gets all of a new type "+name, func(r *rig.Rig) {
			b, _ := r.Watched("requeue")
			if !hasStore {
				seam.Open(b).Store = storage.NoStore{Err: storage.ErrNoStore}
			}
			startOld(r, 9, slowPolls, handlers.WithBackend(b))
			canary := r.Container("notes", slowPolls, handlers.WithBackend(b))
			got := rig.Collect[Note](canary)
			r.Start(canary)
			time.Sleep(10 * time.Minute)
			began := time.Now()
			sendNotes(r, "notes", 100)
			got.Await(r, 100)
			rig.Equal(r, "in seconds: "+time.Since(began).String(), !hasStore || time.Since(began) < 10*time.Second, true)
		})
	}
	inVirtualTime(t, "a canary that died holds a message for minutes, and leaves no row", func(r *rig.Rig) {
		var isDead atomic.Bool
		canary := r.Container("notes", handlers.WithBackend(r.Intercepted(func(_ rig.Call, do func() error) error {
			if isDead.Load() {
				return transport.ErrLeaseLost
			}
			return do()
		})))
		rig.Collect[Note](canary)
		r.Start(canary)
		isDead.Store(true)
		r.Stop(canary)
		b, requeues := r.Watched("requeue")
		startOld(r, 1, poisonAtOnce, handlers.WithBackend(b))
		r.Send(Note{}, "notes")
		time.Sleep(2 * catalog.RenewEvery)
		rig.Equal(r, "poison while it may be live", r.Depth("notes-poison"), 0)
		r.Poison("notes", 1)
		rig.Equal(r, "a bounded number of tries", len(requeues.All()) < 400, true)
		rows := slices.DeleteFunc(r.Rows("~services"), func(key string) bool { return !strings.HasPrefix(key, ledger.Key(ledger.Reader, "notes")) })
		rig.Equal(r, "rows of the queue and of the old process", len(rows), 2)
	})
}
