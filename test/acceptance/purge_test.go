package acceptance

import (
	"context"
	"errors"
	"strings"
	"time"

	"github.com/sagabus/sagabus/admin"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/workqueue"
)

// purge repeats, since some brokers count a message only a moment after its send.
func purge(r *rig.Rig, service string, want int) {
	r.Helper()
	ops, total := operator(r), 0
	r.Eventually("the purge", func() bool {
		n, err := ops.Purge(r.Context(), service)
		r.Must(err)
		total += n
		return total >= want
	})
	rig.Equal(r, "purged", total, want)
}

func reachesDelayed(r *rig.Rig) bool {
	_, reaches := r.Storage().Transport.(transport.DelayReader)
	return reaches
}

var _ = scenarios(
	rig.Scenario{Name: "a purge empties a queue and its sessions, frees their blobs, and leaves them usable", Run: func(r *rig.Rig) {
		large := chore{Pad: strings.Repeat("x", 300<<10)}
		r.Send(chore{}, "neighbour")
		r.Send(chore{}, "chores")
		r.Send(large, "chores")
		r.Enqueue("chores", []byte("no envelope"))
		r.Send(chore{}, "chores", bus.InSession("a"))
		r.Send(large, "chores", bus.InSession("a"))
		want := 5
		if reachesDelayed(r) {
			r.Send(large, "chores", bus.After(time.Hour))
			want++
		}
		purge(r, "chores", want)
		live, _ := r.Blobs()
		r.Eventually("an empty queue", func() bool { return r.Depth("chores") == 0 })
		rig.Equal(r, "blobs, and the neighbour's messages", []int{len(live), r.Depth("neighbour")}, []int{0, 1})

		c := r.Container("chores")
		got := rig.Collect[chore](c)
		r.Start(c)
		r.Send(chore{N: 9}, "chores", bus.InSession("a"))
		got.Await(r, 1)
		r.Drain("chores", c)
		rig.Equal(r, "what came afterwards", []int{len(got.All()), got.All()[0].Msg.N}, []int{1, 9})

		for service, want := range map[string]error{"chorse": admin.ErrNotFound, "chores-poison": admin.ErrInvalid, "a b": admin.ErrInvalid} {
			if _, err := operator(r).Purge(r.Context(), service); !errors.Is(err, want) {
				r.Errorf("purging %q gave %v", service, err)
			}
		}
	}},

	rig.Scenario{Name: "a purge spares timeouts and undo messages, so sagas go on", Run: func(r *rig.Rig) {
		var act sagaAct = func(ctx context.Context, s *sagaInstance, note string) error {
			switch note {
			case "wait":
				return errors.Join(s.SetTimeout(sagaTick{"soon"}, 0), s.SetTimeout(sagaTick{"later"}, time.Hour, saga.TimeoutName("later")))
			case "1":
				return errors.Join(s.Send(sagaOut{"work"}, "out", bus.InSession("s")), s.Compensate(sagaOut{"undo"}, "out", bus.InSession("s")))
			case "abort":
				s.Abort("out of stock")
			}
			return nil
		}
		c := sagaService(r, act)
		sagaInvoke(r, c, sagaStart{"waits", "wait"}, sagaStart{"k", "1"}, sagaNext{"k", "abort"})
		r.Send(sagaNext{"waits", "purged"}, "orders")
		purge(r, "orders", 1)
		purge(r, "out", 1)
		if reachesDelayed(r) {
			rig.Equal(r, "timeouts in the queue", r.Depth("orders"), 2)
		}
		var undone rig.List[string]
		r.Start(c, sagaUndoer(r, func(note string) error {
			undone.Add(note)
			return nil
		}))
		sagaAwaitAborted(r)
		sagaLogIs(r, "waits", "wait", "soon")
		rig.Equal(r, "what the other service got", undone.All(), []string{"undo"})
	}},

	rig.Scenario{Name: "a purge forgets its jobs, and fails a request that waits", Run: func(r *rig.Rig) {
		jobs := workqueue.NewProducer[int, int]("jobs", workqueue.WithBackend(r.Backend()))
		id, err := jobs.Add(r.Context(), 1, workqueue.WithUniqueKey("k", time.Hour))
		r.Must(err)
		purge(r, "jobs", 1)
		if _, err := jobs.Wait(r.Context(), id); !errors.Is(err, workqueue.ErrNotFound) {
			r.Errorf("waiting for a purged job gave %v", err)
		}
		if again, err := jobs.Add(r.Context(), 1, workqueue.WithUniqueKey("k", time.Hour)); err != nil || again == id {
			r.Errorf("its key is not free: %s, %v", again, err)
		}

		answered, client := make(chan error), r.Client()
		go func() {
			_, err := sendonly.Request[chore](r.Context(), client, chore{}, "chores")
			answered <- err
		}()
		r.Eventually("the request", func() bool { return r.Depth("chores") == 1 })
		purge(r, "chores", 1)
		r.Contains((<-answered).Error(), "an operator purged")
	}},

	onVirtualTime("a purge takes messages that wait for a retry, with their records", func(r *rig.Rig) {
		c := r.Container("chores")
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, chore) error { return bus.RetryAfter(time.Hour, errSagaStep) })
		r.Start(c)
		r.Send(chore{}, "chores")
		r.Send(chore{}, "chores", bus.InSession("a"))
		r.Send(chore{}, "chores", bus.InSession("a"))
		time.Sleep(time.Minute)
		causes := func() int {
			tallies, err := failures.Tallies(r.Context(), r.Storage(), failures.Retrying, "chores")
			r.Must(err)
			return len(tallies)
		}
		rig.Equal(r, "causes before", causes(), 1)
		purge(r, "chores", 3)
		rig.Equal(r, "causes and messages after", []int{causes(), r.Depth("chores")}, []int{0, 0})
	}),

	onVirtualTime("a purge takes the messages that wait for a limit, and the limit goes on working", func(r *rig.Rig) {
		var got rig.List[int]
		c := r.Container("chores")
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m chore) error {
			got.Add(m.N)
			return nil
		}, handlers.Limited(handlers.Limit{Name: "slow", Rate: 1, Per: time.Hour}))
		r.Start(c)
		r.Send(chore{}, "chores")
		got.Await(r, 1)
		for range 20 {
			r.Send(chore{N: 1}, "chores")
		}
		r.Send(chore{N: 1, Pad: strings.Repeat("x", 100<<10)}, "chores")
		r.Send(chore{N: 1}, "chores", bus.InSession("a"))
		time.Sleep(10 * time.Minute)
		s := loadOf(r, "chores")
		rig.Equal(r, "limited, and the oldest", []any{*s.Limited > 20, s.OldestDue.String()}, []any{true, "10 min"})
		r.Must(operator(r).Pause(r.Context(), "chores"))
		time.Sleep(2 * time.Hour)
		purge(r, "chores", 22)
		live, _ := r.Blobs()
		rig.Equal(r, "limited, queued and blobs", []int{*loadOf(r, "chores").Limited, r.Depth("chores"), len(live)}, []int{0, 0, 0})
		r.Must(operator(r).Resume(r.Context(), "chores"))
		r.Send(chore{N: 2}, "chores", bus.InSession("a"))
		r.Send(chore{N: 2}, "chores")
		time.Sleep(3 * time.Hour)
		rig.Equal(r, "handled", got.All(), []int{0, 2, 2})
	}),

	rig.Scenario{Name: "a program lists, retries and deletes poison messages", Run: func(r *rig.Rig) {
		var calls rig.List[int]
		c := r.Container("chores")
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m chore) error {
			if calls.Add(m.N) > 2 {
				return nil
			}
			return bus.Permanent(errors.New([]string{"a timeout", "nonsense"}[m.N]))
		})
		r.Start(c)
		r.Send(chore{N: 0}, "chores")
		r.Send(chore{N: 1}, "chores")
		r.Eventually("two poison messages", func() bool { return r.Depth("chores-poison") == 2 })
		ops := operator(r)
		list := func(q admin.PoisonQuery) (found admin.PoisonList) {
			r.Eventually("a whole list", func() bool {
				var err error
				found, err = ops.ListPoison(r.Context(), q)
				r.Must(err)
				return len(found.Messages) > 0 && found.Unseen == 0
			})
			return found
		}
		timeouts := list(admin.PoisonQuery{Service: "chores", Error: "TIMEOUT"}).Messages
		body, bodyErr := ops.PoisonBody(r.Context(), timeouts[0])
		retried, retryErr := ops.RetryPoison(r.Context(), timeouts)
		rest := list(admin.PoisonQuery{}).Messages
		deleted, deleteErr := ops.DeletePoison(r.Context(), rest)
		r.Must(errors.Join(bodyErr, retryErr, deleteErr))
		rig.Equal(r, "the outcome", []any{string(body), retried, calls.Await(r, 3)[2], rest[0].Error, deleted}, []any{`{"N":0}`, 1, 0, "nonsense", 1})
		if _, err := ops.DeletePoison(r.Context(), []admin.PoisonMessage{{ID: rest[0].ID}}); !errors.Is(err, admin.ErrInvalid) {
			r.Errorf("a message that was not listed gave %v", err)
		}
	}},
)
