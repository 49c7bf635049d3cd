package acceptance

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func waitingChild(key string) sagaStart { return sagaStart{key, "wait"} }

// startUndoer returns the notes of the undo messages, in the order in which they were first handled.
func startUndoer(r *rig.Rig) func() []string {
	var undone rig.List[string]
	r.Start(sagaUndoer(r, func(note string) error {
		undone.Add(note)
		return nil
	}))
	return func() (firsts []string) {
		for _, note := range undone.All() {
			if !slices.Contains(firsts, note) {
				firsts = append(firsts, note)
			}
		}
		return firsts
	}
}

var _ = scenarios(
	rig.Scenario{Name: "a join waits for its children's runs, and a reader leads from parent to child and back", Run: func(r *rig.Rig) {
		longKey := strings.Repeat("ü/", 60)
		children := childService(r)
		r.Start(children)
		_, told := startParent(r, forking(sagaStart{"c 1", "answer"}, sagaStart{"c2", "poison"}, sagaStart{"c3", "abort"}, waitingChild(longKey)))
		joinShows(r, "2 of 4, 2 failed")
		child := childIs(r, "c 1", saga.Running)
		rig.Equal(r, "the parent", child.Parent, &saga.Parent{Ref: saga.Ref{Service: "orders", Saga: "order", Key: "k"}, Join: "a"})
		childIs(r, longKey, saga.Running)
		r.Must(admin.New(r.Backend()).TerminateSaga(r.Context(), "parts", "order", longKey, "by hand"))
		sagaInvoke(r, children, sagaNext{"c 1", "answer"}, sagaNext{"c 1", "end"})
		sagaLogIs(r, "k", "go", "answer", "answer", "a:1+3")

		failed := told.All()[0].Failed
		r.Contains(failed[0].Error, errSagaStep.Error())
		r.Contains(failed[1].Error, "aborted", "no such customer")
		r.Contains(failed[2].Error, "terminated", "by hand")
		var keys []string
		parts := joinParts(r, saga.PartQuery{}).Parts
		for _, p := range parts {
			for _, ref := range p.Children {
				keys = append(keys, ref.Service+" "+ref.Saga+" "+ref.Key)
			}
		}
		rig.Equal(r, "the children", keys, []string{"parts order c 1", "parts order c3", "parts order " + longKey})
		rig.Equal(r, "the child's conversation", child.CorrelationID, parts[0].ID)
	}},

	rig.Scenario{Name: "a join waits for all the handlers and sagas that take one part", Run: func(r *rig.Rig) {
		children := childService(r)
		saga.Register(children, "second", sagaAct(func(_ context.Context, s *sagaInstance, _ string) error {
			s.Complete()
			return nil
		}))
		handlers.RegisterFunc(children, func(_ context.Context, b *bus.Bus, _ sagaStart) error {
			if b.Message().Attempt == 1 {
				return errSagaStep
			}
			return b.Reply(sagaAnswer{"plain"})
		})
		r.Start(children)
		c, _ := startParent(r, forking(waitingChild("c")))
		sagaLogIs(r, "k", "go", "plain")
		r.Drain("parts", children)
		r.Drain("orders", c)
		joinShows(r, "0 of 1")
		rig.Equal(r, "the children", len(joinParts(r, saga.PartQuery{}).Parts[0].Children), 2)
		r.Must(c.Start(r.Context()))
		_ = children.Invoke(r.Context(), sagaNext{"c", "end"}) // which "second" refuses
		sagaLogIs(r, "k", "go", "plain", "a:1+0")
	}},

	rig.Scenario{Name: "a join's part that finds its run started, or is a duplicate, ends with its step", Run: func(r *rig.Rig) {
		children := childService(r)
		sagaInvoke(r, children, waitingChild("running"))
		r.Start(children)
		once := func(s *sagaInstance) error { return s.Fork("a", sagaStart{"c", "end"}, "parts", bus.WithID("once")) }
		startParent(r, when(map[string]func(*sagaInstance) error{
			"go": func(s *sagaInstance) error {
				return errors.Join(once(s), s.Fork("a", waitingChild("running"), "parts"))
			},
			"a:2+0": once,
		}))
		sagaLogIs(r, "k", "go", "a:2+0", "a:1+0")
		// The duplicate sets off no sends, which would bring it round again.
		r.Drain("parts", children)
		rig.Equal(r, "the duplicate went round", children.Stats().Duplicates > 3, false)
		rig.Equal(r, "the parent of the run that had started", childIs(r, "running", saga.Running).Parent, nil)
	}},

	rig.Scenario{Name: "aborting a join's parent undoes its grandchildren, then its children, then itself", Run: func(r *rig.Rig) {
		undone := startUndoer(r)
		child, _ := joinParent(func(ctx context.Context, s *sagaInstance, note string) error {
			if s.Key() == "child" {
				r.Must(s.Fork("a", waitingChild("grandchild"), "parts"))
			}
			return childSteps(ctx, s, note)
		})
		r.Start(sagaOn(r.Container("parts"), child))
		startParent(r, forking(waitingChild("child"), sagaStart{"done", "end"}))
		childIs(r, "grandchild", saga.Running)
		joinShows(r, "1 of 2")
		r.Send(sagaNext{"k", "abort"}, "orders")
		sagaAwaitAborted(r)
		rig.Equal(r, "the undos", undone(), []string{"grandchild", "child", "parent"})
		r.Contains(childIs(r, "grandchild", saga.Aborted).Reason, "parent was aborted", "out of stock")
		childIs(r, "done", saga.Completed)
		sagaLogIs(r, "k", "go", "abort")
	}},

	rig.Scenario{Name: "an operator's abort of a join's parent reaches more children than one write holds", Run: func(r *rig.Rig) {
		n := 3
		if r.Kind == "memory" || r.Kind == "sqlite" || sagaIsFull() {
			n = 70
		}
		undone, children := startUndoer(r), childService(r)
		r.Start(children)
		startParent(r, forking(numbered(n, waitingChild)...))
		for _, m := range numbered(n, waitingChild) {
			childIs(r, m.(sagaStart).Key, saga.Running)
		}
		r.Must(admin.New(r.Backend()).AbortSaga(r.Context(), "orders", "order", "k", "out of stock"))
		sagaAwaitAborted(r)
		rig.Equal(r, "the place of the parent's undo", slices.Index(undone(), "parent"), n)
	}},

	rig.Scenario{Name: "aborting a join's parent keeps a child whose starter has not arrived from starting", Run: func(r *rig.Rig) {
		undone := startUndoer(r)
		c, _ := startParent(r, forking(waitingChild("c")))
		joinShows(r, "0 of 1")
		sagaInvoke(r, c, sagaNext{"k", "abort"})
		sagaAwaitAborted(r)
		children := childService(r)
		r.Start(children)
		sagaHandled(r, children, 1)
		_, err := childReader(r).Get(r.Context(), "c")
		rig.Equal(r, "reading the child", err, saga.ErrNotFound)
		rig.Equal(r, "the undos", undone(), []string{"parent"})
	}},

	rig.Scenario{Name: "aborting a join's parent reaches a child whose first step is running", Run: func(r *rig.Rig) {
		undone := startUndoer(r)
		var isInStep atomic.Bool
		other := sagaOn(r.Container("parts"), childSteps, saga.Optimistic())
		first := sagaOn(r.Container("parts"), sagaAct(func(ctx context.Context, s *sagaInstance, note string) error {
			for isInStep.Store(true); other.Stats().Handled == 0 && ctx.Err() == nil; {
				time.Sleep(10 * time.Millisecond)
			}
			return childSteps(ctx, s, note)
		}), saga.Optimistic())
		c, _ := startParent(r, forking(waitingChild("c")))
		starter := r.Take("parts", 1)[0]
		var handling sync.WaitGroup
		defer r.Stop(first)
		defer handling.Wait()
		handling.Go(func() { rig.Equal(r, "handling the starter", first.Handle(r.Context(), starter), nil) })
		r.Eventually("the child's step", isInStep.Load)
		r.Start(other) // which finds no run for the parent's order, and drops it
		sagaInvoke(r, c, sagaNext{"k", "abort"})
		sagaAwaitAborted(r)
		rig.Equal(r, "the undos", undone(), []string{"c", "parent"})
	}},

	rig.Scenario{Name: "a join hears of a child that is erased, and of parts that a limit holds back", Run: func(r *rig.Rig) {
		children := childService(r)
		handlers.RegisterFunc(children, func(_ context.Context, b *bus.Bus, _ Note) error { return b.Reply(sagaAnswer{"reply"}) },
			handlers.Limited(handlers.Limit{Name: "slow", Rate: 1, Per: 200 * time.Millisecond}))
		r.Start(children)
		startParent(r, forking(waitingChild("c"), Note{}, Note{}, Note{}))
		joinShows(r, "3 of 4")
		childIs(r, "c", saga.Running)
		r.Must(admin.New(r.Backend()).EraseSaga(r.Context(), "parts", "order", "c"))
		sagaLogIs(r, "k", "go", "reply", "reply", "reply", "a:3+1")
	}},

	rig.Scenario{Name: "completing or terminating a join's parent leaves its children running", Run: func(r *rig.Rig) {
		parent, _ := joinParent(func(_ context.Context, s *sagaInstance, note string) error {
			return s.Fork("a", waitingChild(s.Key()), "parts")
		})
		c, children := sagaService(r, parent), childService(r)
		sagaInvoke(r, c, sagaStart{"completed", "end"}, sagaStart{"k", "go"})
		r.Must(admin.New(r.Backend()).TerminateSaga(r.Context(), "orders", "order", "k", "by hand"))
		r.Start(c, children)
		childIs(r, "completed", saga.Running)
		childIs(r, "k", saga.Running)
		sagaInvoke(r, children, sagaNext{"k", "end"})
		r.Drain("parts", children)
		r.Drain("orders", c)
		childIs(r, "completed", saga.Running)
		sagaLogIs(r, "k", "go")
		rig.Equal(r, "the poison", r.Depth("orders-poison"), 0)
	}},
)
