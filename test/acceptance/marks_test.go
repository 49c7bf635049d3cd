package acceptance

import (
	"context"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

const shortRetention = 20 * time.Minute

// outIsDown returns a back end that cannot send to "out" for several retention periods,
// and the time at which that ends.
func outIsDown(r *rig.Rig) (handlers.Option, time.Time) {
	r.Options = append(r.Options, backend.WithRetention(shortRetention))
	until, out := time.Now().Add(4*shortRetention), r.Storage().Queue("out")
	return handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
		if time.Now().Before(until) && slices.ContainsFunc(c.Messages, func(m transport.Message) bool { return m.Queue == out }) {
			return rig.ErrInjected
		}
		return do()
	})), until
}

// eraseDuringReseal erases a saga that holds a secret in its mark and in a deferred message.
// The first row of a kind that the erasure changes has just got a new version, as from a reseal.
func eraseDuringReseal(r *rig.Rig, kind string) {
	const secret = "swordfish"
	c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
		_, err := s.Defer()
		return err
	}))
	r.Start(c)
	r.Send(sagaStart{"k", secret}, "orders")
	sagaHandled(r, c, 1)
	r.Stop(c)

	var isResealed atomic.Bool
	b := r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name != "write" || c.Ops[0].Action != persistence.Update {
			return do()
		}
		key := c.Ops[0].Key
		isState := key == ledger.Key(ledger.Instance, "order", "k")
		if ledger.Parts(key)[0] == kind && !isState && !isResealed.Swap(true) {
			for _, shard := range ledger.All(r.Storage(), "orders") {
				row, err := shard.Load(r.Context(), key)
				if err == nil && row.Exists() {
					_, err = shard.Write(r.Context(), row.Save())
				}
				rig.Equal(r, "rewriting the row", err, nil)
			}
		}
		return do()
	})
	r.Must(admin.New(b).EraseSaga(r.Context(), "orders", "order", "k"))
	rig.Equal(r, "a row was rewritten", isResealed.Load(), true)
	rig.Equal(r, "the traces", tracesOf(r, secret), nil)
}

var _ = scenarios(
	onVirtualTime("a saga's mark stays while its sends fail for longer than the retention", func(r *rig.Rig) {
		failing, until := outIsDown(r)
		r.Start(sagaOn(r.Container("orders", failing), when(map[string]func(*sagaInstance) error{
			"end": func(s *sagaInstance) error { return s.Send(sagaOut{"last"}, "out") },
		})))
		r.Send(sagaStart{"k", "go"}, "orders")
		sagaLogIs(r, "k", "go")
		r.Send(sagaNext{"k", "end"}, "orders")
		time.Sleep(time.Until(until))
		sagaSentAre(r, "last")
		time.Sleep(4 * shortRetention)
		rig.Equal(r, "the rows in the end", r.Rows("orders"), nil)
	}),

	onVirtualTime("a transaction's mark stays while its sends fail for longer than the retention", func(r *rig.Rig) {
		failing, until := outIsDown(r)
		b := openBooks(r)
		r.Start(b.keep(r.Container("books", failing), func(b *bus.Bus, m sagaOut) error { return b.Send(m, "out") }))
		r.Send(sagaOut{"once"}, "books")
		time.Sleep(time.Until(until))
		sagaSentAre(r, "once")
		rig.Equal(r, "the entries", strings.Fields(b.entries()), []string{"once"})
	}),

	onVirtualTime("erasing empties a mark that is resealed meanwhile", func(r *rig.Rig) { eraseDuringReseal(r, ledger.Instance) }),
	onVirtualTime("erasing drops a deferred message that is resealed meanwhile", func(r *rig.Rig) { eraseDuringReseal(r, ledger.Deferred) }),
)
