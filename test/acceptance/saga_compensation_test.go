package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaUndoable registers an undo message for each note, until "abort".
var sagaUndoable sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
	if note == "abort" {
		s.Abort("out of stock")
		return nil
	}
	return s.Compensate(sagaOut{note}, "out")
}

func sagaUndoer(r *rig.Rig, undo func(note string) error) *handlers.HandlersContainer {
	c := r.Container("out")
	handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m sagaOut) error { return undo(m.Note) })
	return c
}

func sagaAwaitAborted(r *rig.Rig) {
	r.Helper()
	s := sagaAwait(r, "k", "been aborted", func(s saga.Snapshot[sagaData]) bool { return s.Status == saga.Aborted })
	rig.Equal(r, "the reason and the undo error", []string{s.Reason, s.UndoError}, []string{"out of stock", ""})
}

var _ = scenarios(
	rig.Scenario{Name: "aborting sends the undo messages newest first, each after the one before was handled", Run: func(r *rig.Rig) {
		var events rig.List[string]
		c := sagaService(r, sagaUndoable)
		r.Start(c, sagaUndoer(r, func(note string) error {
			if events.Add(note) == 1 {
				return bus.RetryAfter(300*time.Millisecond, errSagaStep) // time for another to overtake it
			}
			return nil
		}))
		sagaInvoke(r, c, sagaStart{"k", "1"}, sagaNext{"k", "2"}, sagaNext{"k", "3"}, sagaNext{"k", "abort"})
		sagaAwaitAborted(r)
		rig.Equal(r, "the undo messages", events.All(), []string{"3", "3", "2", "1"})
	}},

	rig.Scenario{Name: "completing sends no undo message, and aborting with none ends at once", Run: func(r *rig.Rig) {
		sagaInvoke(r, sagaService(r, sagaUndoable), sagaStart{"done", "1"}, sagaNext{"done", "end"}, sagaStart{"k", "abort"})
		sagaAwaitAborted(r)
		rig.Equal(r, "the undo messages", r.Depth("out"), 0)
	}},

	rig.Scenario{Name: "compensation survives a crash at every step", Run: func(r *rig.Rig) {
		var undone rig.List[string]
		r.Start(sagaUndoer(r, func(note string) error {
			undone.Add(note)
			return nil
		}))
		sagaInvoke(r, sagaService(r, sagaUndoable), sagaStart{"k", "1"}, sagaNext{"k", "2"})
		r.Send(sagaNext{"k", "abort"}, "orders")
		// The second process sends the first undo message, and dies with the next.
		for survived := range int32(2) {
			var sends atomic.Int32
			doomed := sagaDiesAt(r, func(c rig.Call) bool { return sagaIsSend(c) && sends.Add(1) > survived })
			sagaOn(doomed.HandlersContainer, sagaUndoable)
			doomed.runUntilDead(r)
		}
		r.Start(sagaService(r, sagaUndoable))
		sagaAwaitAborted(r)
		rig.Equal(r, "the undo messages", slices.Compact(undone.All()[:2]), []string{"2", "1"})
	}},

	rig.Scenario{Name: "a poisoned undo leaves the saga compensating, and retrying it carries on", Run: func(r *rig.Rig) {
		var undone rig.List[string]
		c := sagaService(r, sagaUndoable)
		r.Start(c, sagaUndoer(r, func(note string) error {
			if undone.Add(note) == 1 {
				return bus.Permanent(errors.New("the bank is closed"))
			}
			return nil
		}))
		sagaInvoke(r, c, sagaStart{"k", "1"}, sagaNext{"k", "2"}, sagaNext{"k", "abort"})
		poison := r.Poison("out", 1)[0]
		stuck := sagaAwait(r, "k", "an undo error", func(s saga.Snapshot[sagaData]) bool { return s.UndoError != "" })
		r.Contains(string(stuck.Status)+stuck.UndoError, "compensating", "the bank is closed")

		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaNext{"k", "late"})), "has ended", "saga.OnMissing")
		sagaLogIs(r, "k", "1", "2", "abort")
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaStart{"k", "again"})), "still compensating")

		r.Retry(poison)
		sagaAwaitAborted(r)
		rig.Equal(r, "the undo messages", undone.All(), []string{"2", "2", "1"})
		sagaInvoke(r, c, sagaStart{"k", "again"})
		sagaLogIs(r, "k", "again")
	}},
)
