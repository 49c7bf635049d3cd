package observability

import (
	"context"
	"errors"
	"strings"
	"testing"

	sdk "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/semconv/v1.45.0/messagingconv"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

func TestAFailedSendIsCountedWithItsErrorType(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		refusing := r.Intercepted(func(c rig.Call, do func() error) error {
			outcomes := make(transport.BatchError, len(c.Messages))
			for i, m := range c.Messages {
				if strings.HasSuffix(m.Queue, "closed") {
					outcomes[i] = storage.Refuse(rig.ErrInjected)
				}
			}
			if err := outcomes.OrNil(); err != nil {
				return err
			}
			return do()
		})
		reader := sdk.NewManualReader()
		c := r.Container("orders", handlers.WithBackend(refusing), handlers.WithMeterProvider(sdk.NewMeterProvider(sdk.WithReader(reader))))
		handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m note) error {
			return errors.Join(b.Send(m, "open"), b.Send(m, "closed"), b.Send(m, "open"))
		})
		r.Start(c)
		r.Send(note{}, "orders")
		r.Poison("orders", 1)

		sent := messagingconv.ClientSentMessages{}.Name()
		rig.Equal(r, "by destination", totals(r, reader, sent, "messaging.destination.name"), map[string]float64{"open": 2, "closed": 1})
		byError := totals(r, reader, sent, "error.type")
		rig.Equal(r, "sends with no error type, and all kinds", []float64{byError[""], float64(len(byError))}, []float64{2, 2})
	})
}
