package acceptance

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestOnlyAStepThatWillRunWaitsForItsLimit(t *testing.T) {
	daily := saga.Limited(handlers.Limit{Name: "daily", Rate: 1, Per: 24 * time.Hour})
	keyOf := func(m sagaStart) string { return m.Key }
	echo := func(ctx context.Context, s *sagaInstance, m sagaStart) error { return sagaEcho.step(ctx, s, m.Note) }

	limitOnVirtualTime(t, "a step that was committed before a crash sends at once", func(r *rig.Rig) {
		limited := sagaDefine[sagaData](func(d *sagaSteps) { saga.StartedBy(d, keyOf, echo, daily) })
		r.Send(sagaStart{"k", "start"}, "orders")
		mortal := sagaDiesAt(r, sagaIsSend)
		sagaOn(mortal.HandlersContainer, limited)
		mortal.runUntilDead(r)
		sagaLogIs(r, "k", "start")
		began := time.Now()
		r.Start(sagaService(r, limited))
		sagaSentAre(r, "start")
		rig.Equal(r, "whether the send waited for the limit", time.Since(began) > time.Hour, false)
		sagaLogIs(r, "k", "start")
	})

	limitOnVirtualTime(t, "a reply for another saga does not wait", func(r *rig.Rig) {
		c := sagaService(r, sagaAct(func(_ context.Context, s *sagaInstance, note string) error {
			if note != "start" {
				return nil
			}
			return s.Send(sagaOut{"answer"}, "out")
		}))
		saga.Register(c, "other", sagaDefine[sagaData](func(d *sagaSteps) {
			saga.StartedBy(d, sagaFoundBy, sagaQuiet.found, daily)
			saga.OnReply(d, func(context.Context, *sagaInstance, sagaAnswer) error { return errSagaStep }, daily)
		}))
		r.Start(c, sagaResponder(r))
		r.Send(sagaFound{By: "uses the limit up"}, "orders")
		sagaHandled(r, c, 1)
		began := time.Now()
		r.Send(sagaStart{"k", "start"}, "orders")
		sagaHandled(r, c, 3)
		rig.Equal(r, "whether the reply waited for the limit", time.Since(began) > time.Hour, false)
		sagaLogIs(r, "k", "start", "answer")
	})
}
