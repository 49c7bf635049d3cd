package acceptance

import (
	"context"
	"errors"
	"fmt"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var _ = scenarios(
	rig.Scenario{Name: "a join's child does not start after its parent was aborted and then erased", Run: func(r *rig.Rig) {
		r.Start(sagaUndoer(r, func(string) error { return nil }))
		startParent(r, forking(sagaStart{"c", "wait"}))
		sagaLogIs(r, "k", "go")
		r.Send(sagaNext{"k", "abort"}, "orders")
		sagaHasStatus(r, "k", saga.Aborted)
		r.Must(operator(r).EraseSaga(r.Context(), "orders", "order", "k"))
		children := childService(r)
		r.Start(children)
		sagaHandled(r, children, 1)
		_, err := childReader(r).Get(r.Context(), "c")
		rig.Equal(r, "reading the child", err, saga.ErrNotFound)
	}},

	rig.Scenario{Name: "a join's step refuses a limit with a key", Run: func(r *rig.Rig) {
		keyed := saga.LimitedBy(handlers.Limit{Name: "l", Concurrent: 1}, func(j saga.Joined) string { return j.Name })
		c := sagaService(r, sagaQuiet.and(func(d *sagaSteps) {
			saga.OnJoin(d, "a", func(context.Context, *sagaInstance, saga.Joined) error { return errors.ErrUnsupported }, keyed)
		}))
		r.Contains(fmt.Sprint(c.Start(r.Context())), "no message to take a key from")
	}},
)
