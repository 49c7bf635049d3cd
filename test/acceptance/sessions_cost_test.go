package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// costs counts what a process asks of its drivers.
type costs struct{ deliveries, sent, lists, writes, flushes atomic.Int64 }

func countCosts(r *rig.Rig) (*backend.Backend, *costs) {
	n := &costs{}
	return r.Intercepted(func(c rig.Call, do func() error) error {
		err := do()
		switch c.Name {
		case "receive":
			n.deliveries.Add(int64(c.Received()))
		case "send":
			n.sent.Add(int64(len(c.Messages)))
		case "list":
			n.lists.Add(1)
		case "write":
			if n.writes.Add(1); slices.ContainsFunc(c.Ops, func(op persistence.Op) bool { return !op.Volatile }) {
				n.flushes.Add(1)
			}
		}
		return err
	}), n
}

func atMost(r *rig.Rig, what string, count *atomic.Int64, limit int) {
	r.Helper()
	if got := count.Load(); got > int64(limit) {
		r.Errorf("%s: got %d, want at most %d", what, got, limit)
	}
}

// sendInOneStep has one handler send n numbered notes, and returns what that cost.
func sendInOneStep(r *rig.Rig, n int, keyOf func(i int) string) (sent []string, cost *costs) {
	b, cost := countCosts(r)
	c := r.Container("source", handlers.WithBackend(b))
	defer r.Stop(c)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ Note) error {
		for i := range n {
			sent = append(sent, fmt.Sprintf("%05d", i))
			r.Must(b.Send(Note{sent[i]}, "notes", bus.InSession(keyOf(i))))
		}
		return nil
	})
	r.Must(c.Invoke(r.Context(), Note{}))
	return sent, cost
}

func oneKey(int) string { return "k" }

var _ = scenarios(
	rig.Scenario{Name: "a session's backlog costs fewer deliveries than it has messages", Run: func(r *rig.Rig) {
		const backlog = 60
		b, cost := countCosts(r)
		client, sent := sendonly.New(b), []string{}
		for i := range backlog {
			sent = append(sent, strconv.Itoa(i))
			r.Must(client.Send(r.Context(), Note{sent[i]}, "notes", bus.InSession("busy")))
		}
		atMost(r, "notices", &cost.sent, backlog/4)
		var handled rig.List[string]
		for range 2 {
			c := r.Container("notes", handlers.WithBackend(b))
			handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
				time.Sleep(20 * time.Millisecond)
				handled.Add(m.Text)
				return nil
			})
			r.Start(c)
		}
		rig.Equal(r, "order", handled.Await(r, backlog), sent)
		atMost(r, "deliveries", &cost.deliveries, backlog/2)
	}},

	rig.Scenario{Name: "a busy session shares a service's only slot", Run: func(r *rig.Rig) {
		const backlog = 100
		sendInOneStep(r, backlog, oneKey)
		b, cost := countCosts(r)
		c := r.Container("notes", handlers.WithBackend(b), handlers.WithConcurrency(1))
		var handled rig.List[string]
		var hasPassed atomic.Bool
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
			switch n := handled.Add(m.Text); {
			case n == 1:
				r.Send(Note{"other"}, "notes", bus.InSession("other"))
				r.Eventually("the other session's notice", func() bool { return cost.deliveries.Load() >= 2 })
			case m.Text == "other":
				hasPassed.Store(true)
			case !hasPassed.Load():
				time.Sleep(10 * time.Millisecond)
			}
			return nil
		})
		r.Start(c)
		if place := slices.Index(handled.Await(r, backlog+1), "other"); place > backlog/2 {
			r.Errorf("the other session waited for %d messages", place)
		}
	}},

	rig.Scenario{Name: "a session is appended in batches, read in pages and flushed once a page", Run: func(r *rig.Rig) {
		n := min(sagaThousand(r), 480)
		sent, sending := sendInOneStep(r, n, oneKey)
		atMost(r, "the sender's writes", &sending.writes, n/30)
		atMost(r, "notices", &sending.sent, 1)
		b, cost := countCosts(r)
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Start(c)
		rig.Equal(r, "order", texts(got.Await(r, n)), sent)
		atMost(r, "deliveries", &cost.deliveries, n/10)
		atMost(r, "lists", &cost.lists, n/4)
		atMost(r, "writes", &cost.writes, n+n/4)
		atMost(r, "flushes", &cost.flushes, n/4)
	}},

	rig.Scenario{Name: "one step's sends to many sessions share their writes", Run: func(r *rig.Rig) {
		n := min(sagaThousand(r), 400)
		sent, sending := sendInOneStep(r, n, strconv.Itoa)
		atMost(r, "the sender's writes", &sending.writes, 16+n/20)
		b, cost := countCosts(r)
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Start(c)
		rig.Equal(r, "handled", sorted(texts(got.Await(r, n))), sent)
		atMost(r, "deliveries", &cost.deliveries, n)
	}},

	rig.Scenario{Name: "notices do not circle while a session waits for a retry", Run: func(r *rig.Rig) {
		const backlog = 20
		b, cost := countCosts(r)
		var notices [][]byte
		for i := range backlog {
			r.Send(Note{strconv.Itoa(i)}, "notes", bus.InSession("k"))
			if i == 0 {
				notices = r.Take("notes", 1)
			}
		}
		for i := range backlog {
			r.Enqueue("notes", noticeWithID(r, notices[0], strconv.Itoa(i)))
		}
		c := r.Container("notes", handlers.WithBackend(b))
		var handled rig.List[string]
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error {
			if m.Text == "0" && b.Message().Attempt < 4 {
				return bus.RetryAfter(200*time.Millisecond, errBroken)
			}
			handled.Add(m.Text)
			return nil
		})
		r.Start(c)
		handled.Await(r, backlog)
		atMost(r, "deliveries", &cost.deliveries, 2*backlog)
	}},
)
