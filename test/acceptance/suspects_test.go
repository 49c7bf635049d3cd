package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// suspects returns n notes for a service that are suspected of crashing their process,
// and have earned some points that way.
func suspects(r *rig.Rig, service string, n, points int) (bodies [][]byte) {
	sendNotes(r, "drafts", n)
	for _, raw := range r.Take("drafts", n) {
		e, err := envelope.Parse(raw)
		r.Must(err)
		e.Progress.Suspect = true
		body, err := e.MarshalJSON()
		r.Must(err)
		if bodies = append(bodies, body); points > 0 {
			id := envelope.Derive(e.Identity(), "", "", "false")
			note := ledger.Record{Key: ledger.Key(ledger.Crash, id), Payload: []byte(strconv.Itoa(points))}
			_, err = ledger.For(r.Storage(), service, id).Write(r.Context(), note.Save())
			r.Must(err)
		}
	}
	return bodies
}

// isolated is enough points for a suspect to run apart from the others.
const isolated = 3

// holdSuspect returns once an isolated suspect runs in a container of its own.
func holdSuspect(r *rig.Rig, b *backend.Backend) (release func()) {
	var began rig.List[bool]
	gate := make(chan struct{})
	c := r.Container("slow", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
		began.Add(true)
		return waitFor(r.Context(), gate)
	})
	r.Enqueue("slow", suspects(r, "slow", 1, isolated)[0])
	r.Start(c)
	began.Await(r, 1)
	return func() { close(gate) }
}

func crashNotes(r *rig.Rig, service string) []string {
	return slices.DeleteFunc(r.Rows(service), func(key string) bool { return ledger.Parts(key)[0] != ledger.Crash })
}

var _ = scenarios(
	rig.Scenario{Name: "suspects run together, beside a long handler and other messages", Run: func(r *rig.Rig) {
		const n = 8
		b, requeues := r.Watched("requeue")
		c := r.Container("notes", handlers.WithBackend(b))
		var began rig.List[string]
		gate := make(chan struct{})
		handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, m Note) error {
			began.Add(m.Text)
			return waitFor(ctx, gate)
		})
		quick := rig.Collect[Answer](c)
		r.Start(c)
		r.Send(Note{"long"}, "notes")
		began.Await(r, 1)
		for _, body := range suspects(r, "notes", n, 0) {
			r.Enqueue("notes", body)
		}
		began.Await(r, 1+n)
		r.Send(Answer{}, "notes")
		quick.Await(r, 1)
		rig.Equal(r, "notes while they run", len(crashNotes(r, "notes")), n)
		close(gate)
		r.Drain("notes", c)
		rig.Equal(r, "runs, requeues and notes", []int{len(began.All()), len(requeues.All()), len(crashNotes(r, "notes"))}, []int{1 + n, 0, 0})
		r.Contains(r.Log.String(), "no longer a suspect")
	}},

	rig.Scenario{Name: "suspects of many crashes run one at a time without circling through the queue", Run: func(r *rig.Rig) {
		const n = 8
		for _, body := range suspects(r, "notes", n, isolated) {
			r.Enqueue("notes", body)
		}
		b, requeues := r.Watched("requeue")
		c := r.Container("notes", handlers.WithBackend(b))
		var running atomic.Int64
		var levels rig.List[int64]
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			levels.Add(running.Add(1))
			defer running.Add(-1)
			time.Sleep(time.Millisecond)
			return nil
		})
		r.Start(c)
		levels.Await(r, n)
		r.Drain("notes", c)
		rig.Equal(r, "runs, most at once, and requeues", []int{len(levels.All()), int(slices.Max(levels.All())), len(requeues.All())}, []int{n, 1, 0})
	}},

	rig.Scenario{Name: "a suspect that is cut off twice more goes back into the queue before it runs", Run: func(r *rig.Rig) {
		r.Enqueue("notes", suspects(r, "notes", 1, 0)[0])
		deliverInVain(r, "notes")
		deliverInVain(r, "notes")
		b, requeues := r.Watched("requeue")
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Start(c)
		got.Await(r, 1)
		rig.Equal(r, "requeues", len(requeues.All()), 1)
	}},

	rig.Scenario{Name: "an isolated suspect holds back only suspects of many crashes, and those hold no slot", Run: func(r *rig.Rig) {
		b, _ := r.Watched("requeue")
		release := holdSuspect(r, b)
		r.Enqueue("notes", suspects(r, "notes", 1, isolated)[0])
		c := r.Container("notes", handlers.WithBackend(b), handlers.WithConcurrency(1))
		got := rig.Collect[Note](c)
		r.Start(c)
		r.Enqueue("notes", suspects(r, "notes", 1, 0)[0])
		r.Send(Note{"innocent"}, "notes")
		rig.Equal(r, "handled meanwhile", slices.Sorted(slices.Values(texts(got.Await(r, 2)))), []string{"000", "innocent"})
		rig.Equal(r, "notes of the one that waits", len(crashNotes(r, "notes")) > 0, true)
		release()
		got.Await(r, 3)
	}},

	rig.Scenario{Name: "a host's suspect is sent anew while another suspect runs in isolation", Run: func(r *rig.Rig) {
		b, sends := r.Watched("send")
		release := holdSuspect(r, b)
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Must(c.Handle(r.Context(), suspects(r, "notes", 1, 1)[0]))
		rig.Equal(r, "runs and sends", []int{len(got.All()), len(sends.All())}, []int{0, 1})
		release()
		r.Start(c)
		got.Await(r, 1)
	}},
)

// inVirtualTime runs a test that takes hours on the back end in memory.
func inVirtualTime(t *testing.T, name string, test func(*rig.Rig)) {
	t.Run(name, func(t *testing.T) { synctest.Test(t, func(t *testing.T) { test(rig.On(t, "memory")) }) })
}

// crashLoop is a service whose process is restarted each time that it crashes. A note
// "crash 5s" or "work 1h" says what its handler does, and after how long.
type crashLoop struct {
	*rig.Rig
	hasNoStore bool
	// crashesInSends is how many more sends of a handler's answer end in a crash.
	crashesInSends atomic.Int64
	crashes        int
	done           rig.List[string]
}

// run returns how long it took to empty the queue.
func (l *crashLoop) run() time.Duration {
	began := time.Now()
	for l.Depth("notes") > 0 {
		var isDead atomic.Bool
		b := l.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "send" && strings.HasSuffix(c.Messages[0].Queue, "answers") && l.crashesInSends.Add(-1) >= 0 {
				isDead.Store(true)
			}
			if isDead.Load() {
				return transport.ErrLeaseLost
			}
			return do()
		})
		if l.hasNoStore {
			seam.Open(b).Store = storage.NoStore{Err: storage.ErrNoStore}
		}
		c := l.Container("notes", handlers.WithBackend(b))
		handlers.RegisterFunc(c, func(ctx context.Context, b *bus.Bus, m Note) error {
			words := strings.Fields(m.Text)
			takes, _ := time.ParseDuration(words[1])
			select {
			case <-time.After(takes):
			case <-ctx.Done():
				return ctx.Err()
			}
			if words[0] == "crash" {
				isDead.Store(true)
			} else if !isDead.Load() {
				l.done.Add(m.Text)
			}
			return b.Send(Answer{}, "answers")
		})
		l.Must(c.Start(l.Context()))
		for !isDead.Load() && l.Depth("notes") > 0 && time.Since(began) < 24*time.Hour {
			time.Sleep(200 * time.Millisecond)
		}
		ended, end := context.WithCancel(l.Context())
		end()
		_ = c.Stop(ended) // it reports the handlers that it cut off
		if isDead.Load() {
			l.crashes++
		}
		if l.crashes > 500 || time.Since(began) >= 24*time.Hour {
			l.Fatalf("the queue is not empty after %d crashes and %s", l.crashes, time.Since(began))
		}
	}
	return time.Since(began)
}

func (l *crashLoop) send(n int, text string) {
	for i := range n {
		l.Send(Note{fmt.Sprint(text, " ", i)}, "notes")
	}
}

func (l *crashLoop) expect(killers, healthy int) {
	l.Helper()
	rig.Equal(l.Rig, "poisoned", l.Depth("notes-poison"), killers)
	for _, e := range l.Poison("notes", killers) {
		l.Contains(string(e.Data)+e.Failure.Error, `"crash`, "the process died")
	}
	rig.Equal(l.Rig, "healthy messages done", len(slices.Compact(slices.Sorted(slices.Values(l.done.All())))), healthy)
}

func TestCrashes(t *testing.T) {
	for name, hasNoStore := range map[string]bool{"with a store": false, "with no store": true} {
		inVirtualTime(t, "a killer alone is poisoned after seven crashes "+name, func(r *rig.Rig) {
			l := &crashLoop{Rig: r, hasNoStore: hasNoStore}
			l.send(1, "crash 0s")
			l.run()
			l.expect(1, 0)
			rig.Equal(r, "crashes", l.crashes, 7)
			r.Contains(r.Log.String(), "suspected of crashing its process", "isolated=true")
		})
		for _, after := range []string{"0s", "3s", "1m"} {
			inVirtualTime(t, "long jobs outlive a killer that strikes after "+after+" "+name, func(r *rig.Rig) {
				l := &crashLoop{Rig: r, hasNoStore: hasNoStore}
				l.send(2, "work 3m")
				l.send(1, "crash "+after)
				l.send(2, "work 4m")
				l.run()
				l.expect(1, 4)
			})
		}
	}
	inVirtualTime(t, "long jobs beside a quick killer still run together", func(r *rig.Rig) {
		l := &crashLoop{Rig: r}
		l.send(8, "work 10m")
		l.send(1, "crash 10ms")
		took := l.run()
		l.expect(1, 8)
		rig.Equal(r, "done in less than the time of two jobs", took < 20*time.Minute, true)
	})
	inVirtualTime(t, "many killers take no bystander along", func(r *rig.Rig) {
		l := &crashLoop{Rig: r}
		for i := range 12 {
			l.send(5, fmt.Sprint("work 500ms ", i))
			l.send(1, "crash 10ms")
		}
		l.run()
		l.expect(12, 60)
	})
	inVirtualTime(t, "crashes during the bus's own work are no evidence", func(r *rig.Rig) {
		l := &crashLoop{Rig: r}
		l.crashesInSends.Store(15)
		l.send(1, "work 0s")
		l.run()
		rig.Equal(r, "crashes, answers and poison", []int{l.crashes, r.Depth("answers"), r.Depth("notes-poison")}, []int{15, 1, 0})
	})
}
