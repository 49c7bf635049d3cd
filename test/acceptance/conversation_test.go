package acceptance

import (
	"context"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

var _ = scenarios(rig.Scenario{Name: "a new conversation has its own correlation id, and still names its cause", Run: func(r *rig.Rig) {
	c := r.Container("orders")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ sagaStart) error {
		return b.Send(sagaNext{}, "orders", bus.NewConversation())
	})
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ sagaNext) error {
		return b.Send(sagaOut{b.Message().CausationID}, "orders")
	})
	got := rig.Collect[sagaOut](c)
	r.Start(c)
	r.Send(sagaStart{}, "orders", bus.WithID("first"))
	third := got.Await(r, 1)[0]
	rig.Equal(r, "the cause of the second message", third.Msg.Note, "first")
	rig.Equal(r, "the conversation of the third", third.CorrelationID, third.CausationID)
}})
