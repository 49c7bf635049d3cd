package acceptance

import (
	"context"
	"strings"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// takeUndo aborts a saga, and returns its one undo message, which is for "out". A receipt
// for it would be the only message in the queue "orders".
func takeUndo(r *rig.Rig) []byte {
	sagaInvoke(r, sagaService(r, sagaUndoable), sagaStart{"k", "1"}, sagaNext{"k", "abort"})
	return r.Take("out", 1)[0]
}

// handleUndoTwice checks that neither an undo nor its duplicate sends a receipt.
func handleUndoTwice(r *rig.Rig, c *handlers.HandlersContainer) {
	defer r.Stop(c)
	undo := takeUndo(r)
	r.Must(c.Handle(r.Context(), undo))
	r.Must(c.Handle(r.Context(), undo))
	rig.Equal(r, "duplicates and receipts", []int{int(c.Stats().Duplicates), r.Depth("orders")}, []int{1, 0})
}

// awaitForwardedUndo checks that the saga ends once the service "bank" has the undo.
func awaitForwardedUndo(r *rig.Rig) {
	bank := r.Container("bank")
	undone := rig.Collect[sagaOut](bank)
	r.Start(bank, sagaService(r, sagaUndoable))
	sagaAwaitAborted(r)
	rig.Equal(r, "the undo", undone.All()[0].Msg.Note, "1")
}

var _ = scenarios(
	rig.Scenario{Name: "a duplicate of a forwarded undo sends no receipt", Run: func(r *rig.Rig) {
		c := r.Container("out", handlers.WithDuplicateDetection(time.Hour))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ sagaOut) error { return b.Forward("bank") })
		handleUndoTwice(r, c)
		awaitForwardedUndo(r)
	}},

	rig.Scenario{Name: "a duplicate of a deferred undo sends no receipt", Run: func(r *rig.Rig) {
		c := r.Container("out", handlers.WithDuplicateDetection(time.Hour))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ sagaOut) error {
			_, err := b.Defer()
			return err
		})
		handleUndoTwice(r, c)
	}},

	rig.Scenario{Name: "a duplicate of an undo that a step with large sends forwarded sends no receipt", Run: func(r *rig.Rig) {
		c := r.Container("out")
		saga.Register(c, "relay", sagaDefine[sagaData](func(d *sagaSteps) {
			saga.StartedBy(d, func(m sagaOut) string { return m.Note }, func(_ context.Context, s *sagaInstance, _ sagaOut) error {
				r.Must(s.Send(Note{strings.Repeat("n", 60<<10)}, "archive"))
				return s.Forward("bank")
			})
		}))
		handleUndoTwice(r, c)
		awaitForwardedUndo(r)
	}},

	rig.Scenario{Name: "a forwarded undo that is retried for another handler sends no receipt of success", Run: func(r *rig.Rig) {
		c := r.Container("out")
		var runs rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ sagaOut) error { return b.Forward("bank") })
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, sagaOut) error {
			if runs.Add("audit") == 1 {
				return bus.Permanent(errBroken)
			}
			return nil
		})
		r.Enqueue("out", takeUndo(r))
		r.Start(c)
		poison := r.Poison("out", 1)[0]
		r.Contains(string(r.Take("orders", 1)[0]), errBroken.Error())
		r.Retry(poison)
		runs.Await(r, 2)
		r.Drain("out", c)
		rig.Equal(r, "receipts", r.Depth("orders"), 0)
		awaitForwardedUndo(r)
	}},
)
