package acceptance

import (
	"context"
	"runtime"
	"slices"
	"sync/atomic"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// suspects returns n notes that are suspected of killing their process.
func suspects(r *rig.Rig, n int) (bodies [][]byte) {
	sendNotes(r, "drafts", n)
	for _, raw := range r.Take("drafts", n) {
		e, err := envelope.Parse(raw)
		r.Must(err)
		e.Progress.Suspect = true
		body, err := e.MarshalJSON()
		r.Must(err)
		bodies = append(bodies, body)
	}
	return bodies
}

// holdSuspect returns once a suspect runs in a container of its own.
func holdSuspect(r *rig.Rig, b *backend.Backend) (release func()) {
	var began rig.List[bool]
	gate := make(chan struct{})
	c := r.Container("slow", handlers.WithBackend(b))
	handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
		began.Add(true)
		return waitFor(r.Context(), gate)
	})
	r.Enqueue("slow", suspects(r, 1)[0])
	r.Start(c)
	began.Await(r, 1)
	return func() { close(gate) }
}

var _ = scenarios(
	rig.Scenario{Name: "suspects run one at a time without circling through the queue", Run: func(r *rig.Rig) {
		const n = 24
		for _, body := range suspects(r, n) {
			r.Enqueue("notes", body)
		}
		b, requeues := r.Watched("requeue")
		c := r.Container("notes", handlers.WithBackend(b))
		var running atomic.Int64
		var levels rig.List[int64]
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, Note) error {
			levels.Add(running.Add(1))
			defer running.Add(-1)
			runtime.Gosched()
			return nil
		})
		r.Start(c)
		levels.Await(r, n)
		r.Drain("notes", c)
		rig.Equal(r, "runs, most at once, and requeues", []int{len(levels.All()), int(slices.Max(levels.All())), len(requeues.All())}, []int{n, 1, 0})
	}},

	rig.Scenario{Name: "a suspect that is cut off twice more goes back into the queue before it runs", Run: func(r *rig.Rig) {
		r.Enqueue("notes", suspects(r, 1)[0])
		deliverInVain(r, "notes")
		deliverInVain(r, "notes")
		b, requeues := r.Watched("requeue")
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Start(c)
		got.Await(r, 1)
		rig.Equal(r, "requeues", len(requeues.All()), 1)
	}},

	rig.Scenario{Name: "a slow suspect holds back another container's suspects, but not its other messages", Run: func(r *rig.Rig) {
		b, requeues := r.Watched("requeue")
		release := holdSuspect(r, b)
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Start(c)
		r.Enqueue("notes", suspects(r, 1)[0])
		requeues.Await(r, 2)
		r.Send(Note{"innocent"}, "notes")
		rig.Equal(r, "handled meanwhile", texts(got.Await(r, 1)), []string{"innocent"})
		release()
		got.Await(r, 2)
	}},

	rig.Scenario{Name: "only one container of a process stops its intake for a suspect", Run: func(r *rig.Rig) {
		bodies, services := suspects(r, 2), []string{"left", "right"}
		b, requeues := r.Watched("requeue")
		var began rig.List[string]
		gate := make(chan struct{})
		for _, service := range services {
			c := r.Container(service, handlers.WithBackend(b))
			handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m Note) error {
				began.Add(m.Text)
				return waitFor(r.Context(), gate)
			})
			r.Start(c)
			r.Send(Note{"busy"}, service)
		}
		began.Await(r, 2)
		for i, service := range services {
			r.Enqueue(service, bodies[i])
		}
		requeues.Await(r, 1)
		for _, service := range services {
			r.Send(Note{"innocent"}, service)
		}
		rig.Equal(r, "begun", began.Await(r, 3), []string{"busy", "busy", "innocent"})
		close(gate)
		began.Await(r, 6)
	}},

	rig.Scenario{Name: "a host's suspect is sent anew while another suspect runs", Run: func(r *rig.Rig) {
		b, sends := r.Watched("send")
		release := holdSuspect(r, b)
		c := r.Container("notes", handlers.WithBackend(b))
		got := rig.Collect[Note](c)
		r.Must(c.Handle(r.Context(), suspects(r, 1)[0]))
		rig.Equal(r, "runs and sends", []int{len(got.All()), len(sends.All())}, []int{0, 1})
		release()
		r.Start(c)
		got.Await(r, 1)
	}},
)
