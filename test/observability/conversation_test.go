package observability

import (
	"context"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestANewConversationBeginsATraceThatLinksToItsCause(t *testing.T) {
	for name, senderTraces := range map[string]bool{"from a service that traces": true, "from one that does not": false} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig.Rig) {
				spans := newTracing()
				orders, invoices := r.Container("orders"), r.Container("invoices", spans.on...)
				if senderTraces {
					orders = r.Container("orders", spans.on...)
				}
				handlers.RegisterFunc(orders, func(_ context.Context, b *bus.Bus, m place) error {
					return b.Send(m, "invoices", bus.NewConversation())
				})
				got := rig.Collect[place](invoices)
				r.Start(orders, invoices)
				var cause trace.TraceID
				spans.within(r.Context(), "checkout", func(ctx context.Context) {
					cause = trace.SpanContextFromContext(ctx).TraceID()
					r.Must(r.Client().Send(ctx, place{}, "orders"))
				})
				got.Await(r, 1)
				r.Stop(orders)
				r.Stop(invoices)
				links := 0
				for _, span := range spans.Ended() {
					isOfInvoices := valueOf(span, "messaging.destination.name") == "invoices"
					rig.Equal(r, span.Name()+" is in the cause's trace", span.SpanContext().TraceID() == cause, !isOfInvoices)
					if isOfInvoices && !span.Parent().IsValid() && span.Links()[0].SpanContext.TraceID() == cause {
						links++
					}
				}
				rig.Equal(r, "the roots that link to the cause", links, 1)
			})
		})
	}
}
