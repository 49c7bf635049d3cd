package acceptance

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaOrdered sends work and registers its undo in one session, until "abort".
var sagaOrdered sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
	if note == "abort" {
		s.Abort("out of stock")
		return nil
	}
	inOrder := bus.InSession(s.RunID())
	return errors.Join(s.Send(sagaOut{"do " + note}, "out", inOrder), s.Compensate(sagaOut{"undo " + note}, "out", inOrder))
}

// sagaUndoWith registers one undo for each list of options, until "abort".
func sagaUndoWith(options ...[]bus.Option) sagaAct {
	return func(_ context.Context, s *sagaInstance, note string) (err error) {
		if note == "abort" {
			s.Abort("out of stock")
			return nil
		}
		for _, opts := range options {
			err = errors.Join(err, s.Compensate(sagaOut{s.RunID()}, "out", opts...))
		}
		return err
	}
}

// sagaCountsLength is a group step that logs the length of a note, and not the note.
func sagaCountsLength(d *sagaSteps) {
	saga.OnGroup(d, sagaFoundBy, func(ctx context.Context, s *sagaInstance, m sagaFound) error {
		return sagaQuiet.step(ctx, s, strconv.Itoa(len(m.Note)))
	})
}

func sagaIsAppend(c rig.Call) bool {
	return slices.ContainsFunc(c.Ops, func(op persistence.Op) bool { return strings.HasPrefix(op.Key, ledger.SessionLog+":") })
}

var _ = scenarios(
	rig.Scenario{Name: "undo options: a shared session keeps the undo behind work that a crash held back", Run: func(r *rig.Rig) {
		// Two steps commit, and their processes die before the work is in its session.
		var held [][]byte
		for _, note := range []string{"1", "2"} {
			r.Send(sagaStart{"k", note}, "orders")
			held = append(held, r.Take("orders", 1)[0])
			if sagaOn(sagaDiesAt(r, sagaIsAppend).HandlersContainer, sagaOrdered).Handle(r.Context(), held[len(held)-1]) == nil {
				r.Fatal("the process did not die")
			}
		}
		c, out := sagaService(r, sagaOrdered), r.Container("out")
		got := rig.Collect[sagaOut](out)
		r.Start(c, out)
		r.Send(sagaNext{"k", "abort"}, "orders")
		sagaAwaitAborted(r)
		for _, raw := range held {
			r.Enqueue("orders", raw)
		}
		sagaHandled(r, c, 5)
		r.Drain("out", out)
		var notes []string
		for _, m := range got.All() {
			notes = append(notes, m.Msg.Note)
		}
		rig.Equal(r, "the order", notes, []string{"do 1", "do 2", "undo 2", "undo 1"})
		r.Eventually("no row of an unsent step", func() bool {
			return !slices.ContainsFunc(r.Rows("orders"), func(key string) bool { return strings.HasPrefix(key, ledger.Unsent+":") })
		})
	}},

	rig.Scenario{Name: "undo options: headers, id and session arrive, past a default TTL and in each run", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaUndoWith([]bus.Option{bus.WithID("refund"), bus.WithHeader("Why", "stock")}, []bus.Option{bus.InSession("s")}))
		out := r.Container("out", handlers.WithDefaultTTL(time.Nanosecond))
		got := rig.Collect[sagaOut](out)
		r.Start(c, out)
		for range 2 {
			sagaInvoke(r, c, sagaStart{"k", "start"}, sagaNext{"k", "abort"})
			sagaAwaitAborted(r)
		}
		undos := got.Await(r, 4)
		rig.Equal(r, "the session, id and header", []string{undos[2].Session, undos[3].ID, undos[3].Headers["Why"]}, []string{"s", "refund", "stock"})
		rig.Equal(r, "one id within a run, and another in the next", []bool{undos[0].Msg == undos[1].Msg, undos[1].Msg == undos[2].Msg}, []bool{true, false})
	}},

	rig.Scenario{Name: "undo options: a delay counts from the abort", Run: func(r *rig.Rig) {
		const delay = 500 * time.Millisecond
		c := sagaService(r, sagaUndoWith([]bus.Option{bus.After(delay)}))
		var handledAt rig.List[time.Time]
		r.Start(c, sagaUndoer(r, func(string) error {
			handledAt.Add(time.Now())
			return nil
		}))
		sagaInvoke(r, c, sagaStart{"k", "start"})
		time.Sleep(delay)
		earliest := time.Now().Add(delay)
		sagaInvoke(r, c, sagaNext{"k", "abort"})
		rig.Equal(r, "the undo came early", handledAt.Await(r, 1)[0].Before(earliest), false)
	}},

	rig.Scenario{Name: "undo options: those that would keep the receipt away are refused", Run: func(r *rig.Rig) {
		for name, opt := range map[string]bus.Option{"WithTTL": bus.WithTTL(time.Hour), "WithReplyTo": bus.WithReplyTo("other"), "Plain": bus.Plain(), "WithID": bus.WithID("twice")} {
			c := sagaService(r, sagaUndoWith([]bus.Option{opt}, []bus.Option{opt}))
			r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaStart{"k", "start"})), "undo", "bus."+name)
		}
		sagaIsAbsent(r, "k")
	}},

	rig.Scenario{Name: "saga limits: a step past 1,000 undos or timeouts is poisoned at once, and sends nothing", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) (err error) {
			for i := 0; i <= 1000 && err == nil; i++ {
				if note == "undo messages" {
					err = s.Compensate(sagaOut{}, "out")
				} else {
					err = s.SetTimeout(sagaTick{}, 0, saga.TimeoutName(strconv.Itoa(i)))
				}
			}
			return err
		}))
		r.Start(c)
		for _, what := range []string{"undo messages", "pending timeouts"} {
			r.Send(sagaStart{"k", what}, "orders")
			failure := r.Poison("orders", 1)[0].Failure
			r.Contains(failure.Error, "1000 "+what)
			rig.Equal(r, "the attempts", failure.Attempts, 1)
		}
		r.Drain("orders", c)
		rig.Equal(r, "the timeouts that were sent", c.Stats().Handled, 0)
		sagaIsAbsent(r, "k")
	}},

	rig.Scenario{Name: "saga limits: a large group message gets further with each process that dies, and leaves no blob", Run: func(r *rig.Rig) {
		const members, perLife = 20, 8
		c := sagaService(r, sagaLinked.and(sagaCountsLength))
		for i := range members {
			sagaInvoke(r, c, sagaStart{strconv.Itoa(i), "join all"})
		}
		r.Send(sagaFound{"all", strings.Repeat("x", 96<<10)}, "orders")
		message := r.Take("orders", 1)[0]
		for range members / perLife {
			var uploads atomic.Int32
			doomed := sagaDiesAt(r, func(c rig.Call) bool { return c.Name == "put" && uploads.Add(1) > perLife })
			if sagaOn(doomed.HandlersContainer, sagaByGroup(sagaQuiet)).Handle(r.Context(), message) == nil {
				r.Fatal("the process did not die")
			}
		}
		r.Enqueue("orders", message)
		r.Start(c)
		for i := range members {
			sagaLogIs(r, strconv.Itoa(i), "join all", strconv.Itoa(96<<10))
		}
		sagaHandled(r, c, 1+members)
		r.Drain("orders", c)
		live, consumed := r.Blobs()
		rig.Equal(r, "live blobs, all blobs and duplicates", []int{len(live), len(consumed), int(c.Stats().Duplicates)}, []int{0, 1 + members, 0})
	}},
)
