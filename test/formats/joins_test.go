package formats

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"path/filepath"
	"testing"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var recordJoins = flag.String("record-joins", "", "the new folder of testdata to record the fixture of joins in")

type (
	RunBatch  struct{ Key string }
	DropBatch struct{ Key string }
	RunItem   struct{ Key, Fate string }
	EndItem   struct{ Key string }
	ItemNews  struct{}
)

type batchSaga struct{}

func (batchSaga) Define(d *saga.Definition[[]string]) {
	saga.StartedBy(d, func(m RunBatch) string { return m.Key }, func(_ context.Context, s *saga.Instance[[]string], m RunBatch) (err error) {
		for _, fate := range []string{"waits", "fails"} {
			err = errors.Join(err, s.Fork("items", RunItem{m.Key + " " + fate, fate}, "items"))
		}
		return err
	})
	saga.On(d, func(m DropBatch) string { return m.Key }, func(_ context.Context, s *saga.Instance[[]string], _ DropBatch) error {
		s.Abort("dropped")
		return nil
	})
	saga.OnReply(d, func(_ context.Context, s *saga.Instance[[]string], _ ItemNews) error {
		s.Data = append(s.Data, "news")
		return nil
	})
	saga.OnJoin(d, "items", func(_ context.Context, s *saga.Instance[[]string], j saga.Joined) error {
		s.Data = append(s.Data, fmt.Sprint(j.Succeeded, " and ", j.Failed[0].Error))
		s.Complete()
		return nil
	})
}

type itemSaga struct{}

func (itemSaga) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m RunItem) string { return m.Key }, func(_ context.Context, s *saga.Instance[int], m RunItem) error {
		if m.Fate == "fails" {
			return bus.Permanent(errors.New("no such item"))
		}
		return s.Reply(ItemNews{})
	})
	saga.On(d, func(m EndItem) string { return m.Key }, func(_ context.Context, s *saga.Instance[int], _ EndItem) error {
		s.Complete()
		return s.ReplyToOriginator(ItemNews{})
	})
}

func batchServices(r *rig.Rig) (batches, items *handlers.HandlersContainer) {
	batches, items = r.Container("batches"), r.Container("items")
	saga.Register(batches, "batch", batchSaga{})
	saga.Register(items, "item", itemSaga{})
	return batches, items
}

// leaveJoinsInMidFlight leaves two batches with a running child, one of them aborted, one
// whose reports are queued, and one whose parts are.
func leaveJoinsInMidFlight(r *rig.Rig) {
	batches, items := batchServices(r)
	r.Must(errors.Join(batches.Invoke(r.Context(), RunBatch{"open"}), batches.Invoke(r.Context(), RunBatch{"aborted"})))
	r.Start(items, batches)
	r.Drain("items", items)
	r.Drain("batches", batches)
	r.Must(errors.Join(batches.Invoke(r.Context(), DropBatch{"aborted"}), batches.Start(r.Context())))
	r.Drain("batches", batches)
	stop := r.Take("items", 1)[0]
	r.Must(errors.Join(batches.Invoke(r.Context(), RunBatch{"reported"}), items.Start(r.Context())))
	r.Drain("items", items)
	r.Enqueue("items", stop)
	r.Must(batches.Invoke(r.Context(), RunBatch{"queued"}))
	r.Stop(batches)
}

func TestStoredJoinsAreFinished(t *testing.T) {
	const file = "sqlite-joins.gz"
	if *recordJoins != "" {
		r := open(t, "sqlite")
		leaveJoinsInMidFlight(r)
		save(r, filepath.Join("testdata", *recordJoins, file), media["sqlite"].capture(r))
	}
	r := open(t, "sqlite")
	media["sqlite"].restore(r, load(r, filepath.Join("testdata", "joins-1", file)))
	r.Start(batchServices(r))
	await := func(key string, status saga.Status) (s saga.Snapshot[[]string]) {
		r.Eventually("the batch "+key, func() bool {
			s, _ = saga.NewReader[[]string](r.Backend(), "batches", "batch").Get(r.Context(), key)
			return s.Status == status
		})
		return s
	}
	for _, key := range []string{"open", "reported", "queued"} {
		r.Send(EndItem{key + " waits"}, "items")
		rig.Equal(r, "the steps of "+key, await(key, saga.Completed).Data, []string{"news", "news", "1 and no such item"})
	}
	await("aborted", saga.Aborted)
	child, err := saga.NewReader[int](r.Backend(), "items", "item").Get(r.Context(), "aborted waits")
	r.Must(err)
	rig.Equal(r, "the child of the aborted batch", child.Status, saga.Aborted)
}

// The first release waits at a row whose "v" is over 1, and at a message whose "sbonly"
// names no handler of its own.
func TestTheFirstReleaseIsKeptFromParentsChildrenAndParts(t *testing.T) {
	r := open(t, "sqlite")
	leaveJoinsInMidFlight(r)
	for _, instance := range [][3]string{{"batches", "batch", "open"}, {"batches", "batch", "aborted"}, {"items", "item", ledger.Escape("open waits")}} {
		row, err := ledger.For(r.Storage(), instance[0], instance[2]).Load(r.Context(), ledger.Key(ledger.Instance, instance[1], instance[2]))
		r.Must(err)
		rig.Equal(r, "the format of "+row.Key, row.Format, 2)
	}
	parts := 0
	for _, raw := range append(r.Take("items", 3), r.Take("batches", 3)...) {
		if bytes.Contains(raw, []byte(`"sbpart"`)) {
			var e struct{ SBOnly string }
			r.Must(json.Unmarshal(raw, &e))
			r.Contains(e.SBOnly, "upgrade Sagabus")
			parts++
		}
	}
	rig.Equal(r, "the two parts and the reply", parts, 3)
}
