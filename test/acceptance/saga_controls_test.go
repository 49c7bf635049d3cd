package acceptance

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func sagaHasStatus(r *rig.Rig, key string, status saga.Status) saga.Snapshot[sagaData] {
	r.Helper()
	return sagaAwait(r, key, "the status "+string(status), func(s saga.Snapshot[sagaData]) bool { return s.Status == status })
}

// tracesOf returns the rows, blobs and SQLite files that hold a text.
func tracesOf(r *rig.Rig, text string) (places []string) {
	r.Helper()
	b := r.Storage()
	for _, owner := range []string{"orders", "out", "~history", "~failures"} {
		for row, err := range ledger.Scan(r.Context(), ledger.All(b, owner), "-", "~", ledger.PageSize) {
			if r.Must(err); strings.Contains(row.Key+string(row.Payload), text) {
				places = append(places, owner+" "+row.Key)
			}
		}
	}
	blobs, _ := r.Blobs()
	for _, name := range blobs {
		if content, _ := b.Download(r.Context(), name, 0); bytes.Contains(content, []byte(text)) {
			places = append(places, name)
		}
	}
	for _, url := range []string{r.URL, r.StoreURL} {
		if path, isFile := strings.CutPrefix(url, "sqlite:"); isFile {
			for _, file := range []string{path, path + "-wal"} {
				if content, _ := os.ReadFile(file); bytes.Contains(content, []byte(text)) {
					places = append(places, filepath.Base(file))
				}
			}
		}
	}
	return places
}

var _ = scenarios(
	rig.Scenario{Name: "an operator aborts a saga whose service is down, and its undos run once", Run: func(r *rig.Rig) {
		var undone rig.List[string]
		c, ops := sagaService(r, sagaUndoable), operator(r)
		sagaInvoke(r, c, sagaStart{"k", "1"}, sagaNext{"k", "2"}, sagaStart{"done", "end"})
		r.Must(ops.AbortSaga(r.Context(), "Orders", " ORDER", "k", "out of stock"))
		r.Must(ops.AbortSaga(r.Context(), "orders", "order", "k", "again"))
		sagaHasStatus(r, "k", saga.Compensating)
		r.Start(c, sagaUndoer(r, func(note string) error {
			undone.Add(note)
			return nil
		}))
		sagaAwaitAborted(r)
		rig.Equal(r, "the undo messages", undone.All(), []string{"2", "1"})
		for key, want := range map[string]error{"k": nil, "done": admin.ErrInvalid, "": admin.ErrInvalid, "K": admin.ErrNotFound} {
			if err := ops.AbortSaga(r.Context(), "orders", "order", key, ""); !errors.Is(err, want) {
				r.Errorf("aborting %q gave %v, want %v", key, err, want)
			}
		}
	}},

	rig.Scenario{Name: "terminating ends a saga that is stuck compensating, and frees its key", Run: func(r *rig.Rig) {
		var undone rig.List[string]
		c := sagaService(r, sagaUndoable)
		r.Start(c, sagaUndoer(r, func(note string) error {
			undone.Add(note)
			return bus.Permanent(errSagaStep)
		}))
		sagaInvoke(r, c, sagaStart{"k", "1"}, sagaNext{"k", "2"}, sagaNext{"k", "abort"})
		sagaAwait(r, "k", "an undo error", func(s saga.Snapshot[sagaData]) bool { return s.UndoError != "" })
		r.Must(operator(r).TerminateSaga(r.Context(), "orders", "order", "k", "refunded by hand"))
		page, err := sagaReader(r).List(r.Context(), saga.Query{Status: saga.Terminated})
		r.Must(err)
		rig.Equal(r, "the reason, the undo error and the undos", []any{page.Instances[0].Reason, page.Instances[0].UndoError, undone.All()}, []any{"refunded by hand", "", []string{"2"}})
		sagaInvoke(r, c, sagaStart{"k", "again"})
		sagaLogIs(r, "k", "again")
	}},

	rig.Scenario{Name: "erasing leaves nothing of a saga's runs, and a copy of its starter does not bring it back", Run: func(r *rig.Rig) {
		const secret = "swordfish"
		var act sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
			if note == "end" {
				return nil
			} else if s.Key() != "k" {
				return s.Send(sagaOut{note}, "out")
			}
			s.Data.Pad = strings.Repeat(secret, 30_000) // into a blob
			err := errors.Join(s.AddAlias(note), s.JoinGroup(note), s.Compensate(sagaOut{note}, "out"), s.Send(sagaOut{note}, "out"), s.Publish(sagaOut{s.Data.Pad}, "news"))
			if reachesDelayed(r) {
				err = errors.Join(err, s.SetTimeout(sagaTick{note}, time.Hour))
			}
			return err
		}
		c := sagaOn(r.Container("orders", handlers.WithHistory()), act)
		out := r.Container("out", handlers.WithHistory())
		handlers.RegisterFunc(out, func(_ context.Context, _ *bus.Bus, m sagaOut) error { return bus.Permanent(errors.New("no " + m.Note)) })
		r.Start(c, out)
		sagaInvoke(r, c, sagaStart{"other", "kept1"})
		r.Eventually("another saga to fail in the same way", func() bool { return r.Depth("out-poison") == 1 })
		sagaPassInstant()
		sagaInvoke(r, c, sagaStart{"k", secret + "1"}, sagaNext{"k", "end"})
		r.Send(sagaStart{"k", secret + "2"}, "orders", bus.WithID("starter"))
		sagaHasStatus(r, "k", saga.Running)
		r.Eventually("both sends to fail", func() bool { return r.Depth("out-poison") == 3 })
		r.Stop(c)
		r.Stop(out)
		if len(tracesOf(r, secret)) < 8 {
			r.Fatalf("the secret is only in %v", tracesOf(r, secret))
		}

		ops := operator(r)
		r.Must(ops.EraseSaga(r.Context(), "orders", "order", "k"))
		rig.Equal(r, "the traces", tracesOf(r, secret), nil)
		r.Must(ops.EraseSaga(r.Context(), "orders", "order", "k"))
		rig.Equal(r, "the queues", []int{r.Depth("orders"), r.Depth("out-poison")}, []int{0, 1})

		r.Start(c)
		r.Send(sagaStart{"k", secret + "2"}, "orders", bus.WithID("starter"))
		r.Eventually("the duplicate", func() bool { return c.Stats().Duplicates == 1 })
		r.Stop(c)
		sagaIsAbsent(r, "k")
		sagaLogIs(r, "other", "kept1")
		for key, want := range map[string]int{"k": 0, "other": 1} {
			records, err := history.Instance(r.Context(), r.Storage(), "orders", "order", key, 0)
			r.Must(err)
			rig.Equal(r, "the records of "+key, len(records), want)
		}
		sagaInvoke(r, c, sagaStart{"k", "end"})
		sagaLogIs(r, "k", "end")
		r.Stop(c)
	}},

	onVirtualTime("an erasure that is cut short at any call is finished by repeating it", func(r *rig.Rig) {
		var act sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
			s.Data.Pad = strings.Repeat(note, 30_000)
			return errors.Join(s.AddAlias(note), s.Compensate(sagaOut{note}, "out"), s.Publish(sagaOut{s.Data.Pad}, "news"))
		}
		c := sagaOn(r.Container("orders", handlers.WithHistory()), act)
		defer r.Stop(c)
		for survived, isDone := int32(0), false; !isDone; survived++ {
			key := fmt.Sprint("k", survived)
			sagaInvoke(r, c, sagaStart{key, "swordfish"})
			var calls atomic.Int32
			mortal := admin.New(r.Intercepted(func(call rig.Call, do func() error) error {
				if call.Name != "list" && calls.Add(1) > survived {
					return transport.ErrLeaseLost // which nothing waits out
				}
				return do()
			}))
			if isDone = mortal.EraseSaga(r.Context(), "orders", "order", key) == nil; !isDone {
				r.Must(operator(r).EraseSaga(r.Context(), "orders", "order", key))
			}
			rig.Equal(r, fmt.Sprint("the traces after ", survived, " calls"), tracesOf(r, "swordfish"), nil)
		}
	}),

	onVirtualTime("an erased saga drops a starter whose mark has expired, and then goes altogether", func(r *rig.Rig) {
		r.Options = []backend.Option{backend.WithRetention(time.Hour)}
		c := sagaService(r, sagaQuiet)
		r.Send(sagaStart{"k", "1"}, "orders")
		starter := r.Take("orders", 1)[0]
		r.Enqueue("orders", starter)
		r.Start(c)
		time.Sleep(2 * time.Hour)
		r.Must(operator(r).EraseSaga(r.Context(), "orders", "order", "k"))
		r.Enqueue("orders", starter)
		r.Eventually("the late copy", func() bool { return c.Stats().Late == 1 })
		sagaIsAbsent(r, "k")
		time.Sleep(2 * time.Hour)
		rig.Equal(r, "the rows", r.Rows("orders"), nil)
	}),

	rig.Scenario{Name: "a join hears of parts that an operator purges, terminates or erases, and an abort reaches its children", Run: func(r *rig.Rig) {
		ops, children := operator(r), childService(r)
		r.Start(sagaUndoer(r, func(string) error { return nil }))
		startParent(r, forking(Note{"purged"}))
		r.Eventually("the part", func() bool { return r.Depth("parts") == 1 })
		purge(r, "parts", 1)
		sagaLogIs(r, "k", "go", "a:0+1")
		r.Must(ops.EraseSaga(r.Context(), "orders", "order", "k"))
		rig.Equal(r, "rows of parts", slices.ContainsFunc(r.Rows("orders"), func(key string) bool { return ledger.Parts(key)[0] == ledger.Part }), false)

		parent, _ := joinParent(forking(sagaStart{"t", "wait"}, sagaStart{"e", "wait"}, sagaStart{"a", "wait"}))
		c := r.Container("second")
		r.Start(children, sagaOn(c, parent))
		sagaInvoke(r, c, sagaStart{"k", "go"})
		for _, key := range []string{"t", "e", "a"} {
			childIs(r, key, saga.Running)
		}
		r.Must(errors.Join(ops.TerminateSaga(r.Context(), "parts", "order", "t", ""), ops.EraseSaga(r.Context(), "parts", "order", "e")))
		reader := saga.NewReader[sagaData](r.Backend(), "second", "order")
		parentHas := func(what string, holds func(saga.Snapshot[sagaData]) bool) {
			r.Eventually(what, func() bool {
				s, err := reader.Get(r.Context(), "k")
				return err == nil && holds(s)
			})
		}
		parentHas("two failed parts", func(s saga.Snapshot[sagaData]) bool { return s.Joins[0].Failed == 2 })
		r.Must(ops.AbortSaga(r.Context(), "second", "order", "k", "called off"))
		r.Contains(childIs(r, "a", saga.Aborted).Reason, "called off")
		parentHas("the parent's end", func(s saga.Snapshot[sagaData]) bool { return s.Status == saga.Aborted })
	}},

	rig.Scenario{Name: "a blob can be deleted, also twice", Run: func(r *rig.Rig) {
		b := r.Backend()
		r.Must(errors.Join(b.PutBlob(r.Context(), "photos/cat", strings.NewReader("x")), b.DeleteBlob(r.Context(), "photos/cat"), b.DeleteBlob(r.Context(), "photos/cat")))
		if _, err := b.OpenBlob(r.Context(), "photos/cat"); !errors.Is(err, claimcheck.ErrNotFound) || b.DeleteBlob(r.Context(), "sagabus/rows/x") == nil {
			r.Errorf("opening it gave %v, or the bus's own blobs can be deleted", err)
		}
	}},
)

var _ = sagaModes("a step that is running when its saga is ended has no effect", func(r *rig.Rig, mode ...saga.Option) {
	var running atomic.Int32
	release, ops := make(chan struct{}), operator(r)
	var act sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
		if note != "hangs" {
			return nil
		}
		running.Add(1)
		<-release
		return s.Send(sagaOut{note}, "out")
	}
	c := sagaService(r, act, mode...)
	r.Start(c)
	for _, key := range []string{"abort", "terminate", "erase"} {
		sagaInvoke(r, c, sagaStart{key, "1"})
		r.Send(sagaNext{key, "hangs"}, "orders")
	}
	r.Eventually("three steps", func() bool { return running.Load() == 3 })
	err := errors.Join(ops.AbortSaga(r.Context(), "orders", "order", "abort", ""), ops.TerminateSaga(r.Context(), "orders", "order", "terminate", ""),
		ops.EraseSaga(r.Context(), "orders", "order", "erase"))
	close(release)
	r.Must(err)
	for _, e := range r.Poison("orders", 3) {
		r.Contains(e.Failure.Error, "has ended")
	}
	rig.Equal(r, "the logs and the sends", []any{sagaHasStatus(r, "abort", saga.Aborted).Data.Log, sagaHasStatus(r, "terminate", saga.Terminated).Data.Log, r.Depth("out")},
		[]any{[]string{"1"}, []string{"1"}, 0})
	sagaIsAbsent(r, "erase")
})
