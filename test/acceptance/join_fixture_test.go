package acceptance

import (
	"context"
	"errors"
	"fmt"
	"strconv"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

// In the join scenarios the parent is the saga "order" with the key "k". It has the joins
// "a" and "b", whose steps log their counts. Its parts go to the service "parts".

// joinParent also keeps what its joins' steps were told. act gets their notes too.
func joinParent(act sagaAct) (sagaDefine[sagaData], *rig.List[saga.Joined]) {
	told := new(rig.List[saga.Joined])
	return act.and(func(d *sagaSteps) {
		for _, name := range []string{"a", "b"} {
			saga.OnJoin(d, name, func(ctx context.Context, s *sagaInstance, j saga.Joined) error {
				told.Add(j)
				return act.step(ctx, s, fmt.Sprintf("%s:%d+%d", j.Name, j.Succeeded, j.FailedCount))
			})
		}
	}), told
}

// when returns a saga that acts on the notes that it has a function for.
func when(acts map[string]func(s *sagaInstance) error) sagaAct {
	return func(_ context.Context, s *sagaInstance, note string) error {
		if act := acts[note]; act != nil {
			return act(s)
		}
		return nil
	}
}

// forking forks the messages to the join "a" in the step "go", with an undo. "abort" aborts.
func forking(msgs ...any) sagaAct {
	return when(map[string]func(*sagaInstance) error{
		"go": func(s *sagaInstance) (err error) {
			for _, msg := range msgs {
				err = errors.Join(err, s.Fork("a", msg, "parts"))
			}
			return errors.Join(err, s.Compensate(sagaOut{"parent"}, "out"))
		},
		"abort": func(s *sagaInstance) error {
			s.Abort("out of stock")
			return nil
		},
	})
}

func numbered[M any](n int, of func(key string) M) (msgs []any) {
	for i := range n {
		msgs = append(msgs, of(strconv.Itoa(i)))
	}
	return msgs
}

// startParent starts the parent's service, and runs the step "go".
func startParent(r *rig.Rig, act sagaAct, opts ...saga.Option) (*handlers.HandlersContainer, *rig.List[saga.Joined]) {
	r.Helper()
	parent, told := joinParent(act)
	c := sagaService(r, parent, opts...)
	r.Start(c)
	r.Send(sagaStart{"k", "go"}, "orders")
	return c, told
}

// plainParts returns the service "parts" with one handler for notes.
func plainParts(r *rig.Rig, handle func(b *bus.Bus, text string) error, opts ...handlers.Option) *handlers.HandlersContainer {
	c := r.Container("parts", opts...)
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m Note) error { return handle(b, m.Text) })
	return c
}

// childSteps is what children do with their notes, beside logging them.
var childSteps = when(map[string]func(*sagaInstance) error{
	"wait":   func(s *sagaInstance) error { return s.Compensate(sagaOut{s.Key()}, "out") },
	"answer": func(s *sagaInstance) error { return s.ReplyToOriginator(sagaAnswer{"answer"}) },
	"poison": func(*sagaInstance) error { return bus.Permanent(errSagaStep) },
	"abort": func(s *sagaInstance) error {
		s.Abort("no such customer")
		return nil
	},
})

func childService(r *rig.Rig) *handlers.HandlersContainer {
	return sagaOn(r.Container("parts"), childSteps)
}

func childReader(r *rig.Rig) *saga.Reader[sagaData] {
	return saga.NewReader[sagaData](r.Backend(), "parts", "order")
}

func childIs(r *rig.Rig, key string, status saga.Status) (s saga.Snapshot[sagaData]) {
	r.Helper()
	r.Eventually(fmt.Sprintf("the child %.40s to be %s", key, status), func() bool {
		s, _ = childReader(r).Get(r.Context(), key)
		return s.Status == status
	})
	return s
}

// joinShows waits for the progress of the parent's latest join.
func joinShows(r *rig.Rig, progress string) saga.Snapshot[sagaData] {
	r.Helper()
	return sagaAwait(r, "k", "the progress "+progress, func(s saga.Snapshot[sagaData]) bool {
		return len(s.Joins) > 0 && s.Joins[len(s.Joins)-1].String() == progress
	})
}

func joinParts(r *rig.Rig, q saga.PartQuery) saga.PartPage {
	r.Helper()
	page, err := sagaReader(r).Parts(r.Context(), "k", "a", q)
	r.Must(err)
	return page
}
