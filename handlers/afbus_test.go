package handlers_test

import (
	"context"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/sendonly"
)

type (
	dotNetOrder struct{}
	oneStep     saga.Step[int, dotNetOrder]
)

func (dotNetOrder) AFBusType() string { return "Shop.Order, Shop" }

func (step oneStep) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(dotNetOrder) string { return "key" }, saga.Step[int, dotNetOrder](step))
}

func TestWhatAnAFBusServiceCannotDoIsRefused(t *testing.T) {
	b := backend.New(memory.NewTransport(), memory.NewStore(), memory.NewBlobs())
	c := handlers.NewContainer("orders", handlers.WithBackend(b), handlers.WithAFBus("legacy"))
	var forwardErr, scheduleErr, undoErr error
	saga.Register(c, "order", oneStep(func(_ context.Context, s *saga.Instance[int], m dotNetOrder) error {
		forwardErr, undoErr = s.Forward("legacy"), s.Compensate(m, "legacy")
		_, scheduleErr = s.Schedule(m, "legacy", time.Now())
		return nil
	}))
	defer c.Stop(t.Context()) //nolint:errcheck // it holds nothing
	if err := c.Invoke(t.Context(), dotNetOrder{}); err != nil {
		t.Fatal(err)
	}
	wantAll(t, forwardErr, "cannot read a forwarded envelope")
	wantAll(t, scheduleErr, "cannot be cancelled")
	wantAll(t, undoErr, "sends no receipt")
	_, err := sendonly.Request[dotNetOrder](t.Context(), sendonly.New(b, sendonly.WithAFBus("legacy")), dotNetOrder{}, "legacy")
	wantAll(t, err, "a request")
}
