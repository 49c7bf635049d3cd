package acceptance

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// sagaPadded takes a note that is a number as the size of its data.
var sagaPadded sagaAct = func(_ context.Context, s *sagaInstance, note string) error {
	if size, err := strconv.Atoi(note); err == nil {
		s.Data.Pad = strings.Repeat("x", size)
	}
	return nil
}

// Build 2 has renamed two messages, and keeps its data in another shape.
type (
	sagaDataV2 struct{ History string }
	sagaNextV2 sagaNext
	sagaTickV2 sagaTick
)

var sagaVersion2 = saga.Version(2, func(_ int, old json.RawMessage) (json.RawMessage, error) {
	var data sagaData
	if err := json.Unmarshal(old, &data); err != nil {
		return nil, err
	}
	return json.Marshal(sagaDataV2{strings.Join(data.Log, " ")})
})

func sagaBuild2(r *rig.Rig) *handlers.HandlersContainer {
	c := r.Container("orders")
	handlers.Alias[sagaNextV2](c, "acceptance.sagaNext")
	handlers.Alias[sagaTickV2](c, "acceptance.sagaTick")
	note := func(s *saga.Instance[sagaDataV2], note string) error {
		if s.Data.History += " " + note; note == "cancel" {
			s.CancelTimeout(sagaTickV2{})
		}
		return nil
	}
	saga.Register(c, "order", sagaDefine[sagaDataV2](func(d *saga.Definition[sagaDataV2]) {
		saga.StartedBy(d, func(m sagaNextV2) string { return m.Key },
			func(_ context.Context, s *saga.Instance[sagaDataV2], m sagaNextV2) error { return note(s, m.Note) })
		saga.OnTimeout(d, func(_ context.Context, s *saga.Instance[sagaDataV2], m sagaTickV2) error { return note(s, m.Note) })
	}), sagaVersion2)
	return c
}

func sagaHistoryIs(r *rig.Rig, key, want string) {
	r.Helper()
	s, err := saga.NewReader[sagaDataV2](r.Backend(), "orders", "order", sagaVersion2).Get(r.Context(), key)
	r.Must(err)
	rig.Equal(r, "the history", s.Data.History, want)
}

var _ = scenarios(
	rig.Scenario{Name: "large saga data moves to a blob, up to the body limit, and superseded blobs go", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithMaxBodySize(320<<10))
		c := sagaService(r, sagaPadded)
		for _, step := range []struct{ size, blobs int }{{150 << 10, 0}, {300 << 10, 1}, {200 << 10, 1}, {10, 0}} {
			sagaInvoke(r, c, sagaStart{"k", strconv.Itoa(step.size)}, sagaNext{"k", "keep"})
			s, err := sagaReader(r).Get(r.Context(), "k")
			r.Must(err)
			live, _ := r.Blobs()
			rig.Equal(r, "the size, and the blobs", []int{len(s.Data.Pad), len(live)}, []int{step.size, step.blobs})
		}
		r.Contains(fmt.Sprint(c.Invoke(r.Context(), sagaNext{"k", strconv.Itoa(320 << 10)})), "over the body limit", "WithMaxBodySize")
	}},

	rig.Scenario{Name: "saga data that cannot be stored fails only the message that made it", Run: func(r *rig.Rig) {
		var commits atomic.Int64
		b := seam.Open(sagaCountCommits(r, &commits))
		b.Blobs = storage.NoBlobs{Err: storage.ErrNoBlobs}
		sagaSendMany(r, 12, func(i int) any { return sagaStart{"k", map[bool]string{true: "300000", false: "good"}[i == 6]} })
		r.Start(sagaOn(r.Container("orders", handlers.WithBackend(seam.Wrap[backend.Backend](b))), sagaPadded))
		poison := r.Poison("orders", 1)[0]
		r.Contains(string(poison.Data)+poison.Failure.Error, "300000", "blob store")
		sagaLogIs(r, "k", slices.Repeat([]string{"good"}, 11)...)
	}},

	rig.Scenario{Name: "sagas are read by key, and listed in pages by status and age", Run: func(r *rig.Rig) {
		c := sagaService(r, sagaUndoable)
		var middle time.Time
		for _, key := range []string{"e", "d", "c", "b", "a"} {
			if key == "c" {
				middle = time.Now()
			}
			sagaPassInstant()
			sagaInvoke(r, c, sagaStart{key, "start"})
			sagaPassInstant()
		}
		sagaInvoke(r, c, sagaNext{"d", "end"}, sagaNext{"b", "abort"})
		sagaIsAbsent(r, "f")
		b, reads := sagaWatchReads(r)
		reader := saga.NewReader[sagaData](b, "Orders", "order")
		list := func(q saga.Query) (pages []string) {
			for {
				page, err := reader.List(r.Context(), q)
				r.Must(err)
				keys := ""
				for _, s := range page.Instances {
					keys += s.Key
				}
				if pages, q.Cursor = append(pages, keys), page.Next; q.Cursor == "" {
					return pages
				}
			}
		}
		rig.Equal(r, "compensating", list(saga.Query{Status: saga.Compensating}), []string{"b"})
		reads.listedOnly(r, "l:order:compensating:")
		rig.Equal(r, "running", list(saga.Query{Status: saga.Running, Limit: 2}), []string{"ec", "a"})
		rig.Equal(r, "older", list(saga.Query{StartedBefore: middle}), []string{"ed"})
		rig.Equal(r, "running and newer", list(saga.Query{Status: " Running", StartedAfter: middle}), []string{"ca"})
		for cause, q := range map[string]saga.Query{"not a status": {Status: "done"}, "not a cursor": {Cursor: "?"}, "up to 1,000": {Limit: 1001}} {
			_, err := reader.List(r.Context(), q)
			r.Contains(fmt.Sprint(err), cause)
		}
	}},

	rig.Scenario{Name: "queued messages, timeouts and running sagas of build 1 carry on under build 2", Run: func(r *rig.Rig) {
		sagaInvoke(r, sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note == "start" {
				return nil
			}
			return s.SetTimeout(sagaTick{"tick"}, 0)
		})), sagaStart{"queued", "start"}, sagaStart{"timed", "set"}, sagaStart{"cancelled", "set"})
		r.Send(sagaNext{"queued", "next"}, "orders")
		sagaHistoryIs(r, "queued", "start")
		c := sagaBuild2(r)
		sagaInvoke(r, c, sagaNextV2{"cancelled", "cancel"})
		r.Start(c)
		sagaHandled(r, c, 3)
		sagaHistoryIs(r, "queued", "start next")
		sagaHistoryIs(r, "timed", "set tick")
		sagaHistoryIs(r, "cancelled", "set cancel")
	}},

	rig.Scenario{Name: "an older build leaves a newer build's saga data alone, and spends no attempt", Run: func(r *rig.Rig) {
		b, waits := r.Watched("requeue")
		old := sagaOn(r.Container("orders", handlers.WithMaxAttempts(1), handlers.WithBackend(b)), sagaQuiet)
		c := sagaBuild2(r)
		sagaInvoke(r, old, sagaStart{"k", "start"})
		sagaInvoke(r, c, sagaNextV2{"k", "upgraded"})
		r.Start(old)
		r.Send(sagaNext{"k", "next"}, "orders")
		waits.Await(r, 2)
		r.Stop(old)
		_, err := sagaReader(r).Get(r.Context(), "k")
		r.Contains(fmt.Sprint(err), "newer build")
		r.Start(c)
		sagaHandled(r, c, 1)
		sagaHistoryIs(r, "k", "start upgraded next")
	}},

	rig.Scenario{Name: "after the retention a finished saga workload leaves the store empty, with no scan", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(3*time.Second))
		large := strings.Repeat("x", 200<<10)
		act := sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note != "start" {
				return nil
			}
			s.Data.Pad = large
			return errors.Join(s.AddAlias(s.Key()), s.JoinGroup("all"), s.Send(sagaFound{s.Key(), large}, "orders"))
		})
		define := act.and(func(d *sagaSteps) {
			saga.OnAlias(d, sagaFoundBy, func(_ context.Context, s *sagaInstance, _ sagaFound) error {
				s.Abort("enough")
				return s.Compensate(sagaOut{}, "out")
			})
		})
		b, reads := sagaWatchReads(r)
		undoer := sagaUndoer(r, func(string) error { return nil })
		r.Start(sagaService(r, define), sagaOn(r.Container("orders", handlers.WithBackend(b)), define), undoer)
		r.Send(sagaStart{"a", "start"}, "orders")
		r.Send(sagaStart{"b", "start"}, "orders")
		r.Send(sagaStart{"c", "end"}, "orders")
		sagaHandled(r, undoer, 2)
		r.Stop(undoer)
		r.Eventually("an empty store", func() bool {
			if live, consumed := r.Blobs(); len(live)+len(consumed) > 0 {
				return false
			}
			return len(r.Rows("orders")) == 0
		})
		for _, row := range slices.Concat(reads.pages.All()...) {
			if !strings.HasPrefix(row.Key, "x:") && !strings.HasPrefix(row.Key, "a:") {
				r.Errorf("a scan read the row %s", row.Key)
			}
		}
	}},

	rig.Scenario{Name: "housekeeping keeps running sagas, and a key's new run", Run: func(r *rig.Rig) {
		r.Options = append(r.Options, backend.WithRetention(2*time.Second))
		c := sagaService(r, sagaPadded)
		sagaInvoke(r, c, sagaStart{"k", "end"}, sagaStart{"k", "200000"}, sagaStart{"over", "end"})
		r.Start(c)
		r.Eventually("the purge", func() bool {
			_, err := sagaReader(r).Get(r.Context(), "over")
			return errors.Is(err, saga.ErrNotFound) && len(r.Rows("orders")) == 2 // the state and its listing
		})
		rig.Equal(r, "the size", len(sagaLogIs(r, "k", "200000").Data.Pad), 200000)
	}},

	rig.Scenario{Name: "after long downtime the queue is drained before handled marks go", Run: func(r *rig.Rig) {
		const retention = 2 * time.Second
		r.Options = append(r.Options, backend.WithRetention(retention))
		b, reads := sagaWatchReads(r)
		c := sagaOn(r.Container("orders", handlers.WithBackend(b), handlers.WithConcurrency(1)), sagaQuiet)
		backlog, release := context.WithCancel(r.Context())
		defer release()
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, sagaOut) error {
			<-backlog.Done()
			return nil
		})
		r.Send(sagaStart{"k", "start"}, "orders")
		starter := r.Take("orders", 1)[0]
		sagaSendMany(r, 3, func(int) any { return sagaOut{} })
		r.Enqueue("orders", starter)
		r.Must(sagaService(r, sagaQuiet).Handle(r.Context(), starter))
		time.Sleep(retention)

		r.Start(c)
		r.Eventually("four rounds of housekeeping", func() bool {
			return len(slices.DeleteFunc(reads.gets.All(), func(key string) bool { return key != ledger.Housekeeping })) >= 4
		})
		release()
		sagaHandled(r, c, 4)
		sagaLogIs(r, "k", "start")
		r.Eventually("the purge", func() bool { return len(r.Rows("orders")) == 2 })
	}},
)
