package observability

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	semconv "go.opentelemetry.io/otel/semconv/v1.45.0"
	"go.opentelemetry.io/otel/trace"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/ops/history"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type tracing struct {
	*tracetest.SpanRecorder
	provider *sdk.TracerProvider
	on       []handlers.Option
}

func newTracing(opts ...sdk.TracerProviderOption) tracing {
	recorder := tracetest.NewSpanRecorder()
	provider := sdk.NewTracerProvider(append(opts, sdk.WithSpanProcessor(recorder))...)
	return tracing{SpanRecorder: recorder, provider: provider, on: []handlers.Option{handlers.WithTracerProvider(provider)}}
}

func (t tracing) within(ctx context.Context, name string, f func(context.Context)) {
	ctx, span := t.provider.Tracer("test").Start(ctx, name)
	defer span.End()
	f(ctx)
}

func valueOf(span sdk.ReadOnlySpan, key attribute.Key) string {
	set := attribute.NewSet(span.Attributes()...)
	value, _ := set.Value(key)
	return value.AsString()
}

// tree draws the spans, each below its parent.
func (t tracing) tree() string {
	var out strings.Builder
	var draw func(parent trace.SpanContext, indent string)
	draw = func(parent trace.SpanContext, indent string) {
		for _, span := range t.Ended() {
			if span.Parent().SpanID() == parent.SpanID() && span.Parent().TraceID() == parent.TraceID() {
				out.WriteString("\n" + indent + strings.TrimSpace(span.Name()+" "+valueOf(span, "sagabus.outcome")))
				draw(span.SpanContext(), indent+" ")
			}
		}
	}
	draw(trace.SpanContext{}, "")
	return out.String()
}

func checkOut(r *rig.Rig, t tracing) {
	t.within(r.Context(), "checkout", func(ctx context.Context) {
		r.Must(r.Client().Send(ctx, place{Key: "42"}, "orders", bus.WithID("first")))
	})
	time.Sleep(61 * time.Minute)
}

func TestOneTraceSpansSendsRetriesTimeoutsAndServices(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		spans := newTracing()
		r.Start(shop(r, spans.on, append(spans.on, handlers.WithHistory())))
		checkOut(r, spans)
		rig.Equal(r, "the trace", spans.tree(), `
checkout
 send orders
  process orders handled
   send payments
    process payments failed
    process payments handled
     send orders
      process orders handled
       send orders
        process orders handled`)

		for _, span := range spans.Ended() {
			operation, destination, isOurs := strings.Cut(span.Name(), " ")
			if !isOurs {
				continue
			}
			rig.Equal(r, span.Name(), []any{
				span.SpanKind(), span.InstrumentationScope().SchemaURL, valueOf(span, semconv.MessagingSystemNameKey),
				valueOf(span, semconv.MessagingOperationNameKey), valueOf(span, semconv.MessagingOperationTypeKey),
				valueOf(span, semconv.MessagingDestinationNameKey), valueOf(span, semconv.MessagingMessageConversationIDKey),
				valueOf(span, semconv.MessagingMessageIDKey) != "",
			}, []any{
				map[string]trace.SpanKind{"send": trace.SpanKindProducer, "process": trace.SpanKindConsumer}[operation],
				semconv.SchemaURL, "sagabus", operation, operation, destination, "first", true,
			})
			if valueOf(span, "sagabus.outcome") == "failed" {
				rig.Equal(r, "the failure", []any{span.Status(), valueOf(span, semconv.ErrorTypeKey)},
					[]any{sdk.Status{Code: codes.Error, Description: "the bank is closed"}, "*errors.errorString"})
			}
		}
		completing := slices.DeleteFunc(spans.Ended(), func(s sdk.ReadOnlySpan) bool { return valueOf(s, "sagabus.saga.status") != "completed" })
		rig.Equal(r, "the steps that completed the saga", len(completing), 1)
		last := completing[0]
		rig.Equal(r, "the saga", valueOf(last, "sagabus.saga.instance"), "42")
		runs, err := history.Conversation(r.Context(), r.Storage(), "first", 0)
		r.Must(err)
		rig.Equal(r, "the history's trace", runs[0].TraceID, last.SpanContext().TraceID().String())
	})
}

func TestAServiceThatDoesNotTracePassesTheTraceOn(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		spans := newTracing()
		r.Start(shop(r, spans.on, nil))
		checkOut(r, spans)
		rig.Equal(r, "the trace", spans.tree(), `
checkout
 send orders
  process orders handled
   send payments
    process orders handled
     send orders
      process orders handled`)
	})
}

func TestAMessageWithNoTraceBeginsOneThatItsRetriesJoin(t *testing.T) {
	for name, send := range map[string]func(*rig.Rig){
		"small": func(r *rig.Rig) { r.Send(note{}, "notes") },
		"large": func(r *rig.Rig) { r.Send(note{Text: strings.Repeat("x", 100<<10)}, "notes") },
		"with a malformed trace": func(r *rig.Rig) {
			r.Enqueue("notes", []byte(strings.Replace(hostedNote, "{", `{"traceparent":"00-nonsense",`, 1)))
		},
	} {
		t.Run(name, func(t *testing.T) {
			inMemory(t, func(r *rig.Rig) {
				spans := newTracing()
				c := r.Container("notes", append(spans.on, handlers.WithMaxAttempts(2))...)
				handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, _ note) error {
					return errors.Join(b.Send(note{}, "never"), errors.New("no room"))
				})
				spans.within(r.Context(), "startup", func(ctx context.Context) { r.Must(c.Start(ctx)) })
				send(r)
				r.Poison("notes", 1)
				r.Stop(c)
				rig.Equal(r, "the traces", spans.tree(), "\nstartup\nprocess notes failed\n process notes poisoned")
			})
		})
	}
}

func TestAHandlersOwnSpansAreInsideItsRun(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		spans := newTracing()
		c := r.Container("notes", spans.on...)
		handlers.RegisterFunc(c, func(ctx context.Context, _ *bus.Bus, _ note) error {
			spans.within(ctx, "query", func(context.Context) {})
			return nil
		})
		defer r.Stop(c)
		spans.within(r.Context(), "request", func(ctx context.Context) { r.Must(c.Invoke(ctx, note{})) })
		rig.Equal(r, "the trace", spans.tree(), "\nrequest\n process notes handled\n  query")
	})
}

func TestUnderAHostTheMessagesTraceWinsAndTheHostsIsALink(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		spans := newTracing()
		c := r.Container("notes", spans.on...)
		rig.Collect[note](c)
		defer r.Stop(c)
		spans.within(r.Context(), "checkout", func(ctx context.Context) { r.Must(r.Client().Send(ctx, note{}, "notes")) })
		spans.within(r.Context(), "host", func(ctx context.Context) { r.Must(c.Handle(ctx, r.Take("notes", 1)[0])) })
		rig.Equal(r, "the traces", spans.tree(), "\ncheckout\n send notes\n  process notes handled\nhost")
		process, host := spans.Ended()[2], spans.Ended()[3]
		rig.Equal(r, "the link", process.Links()[1].SpanContext, host.SpanContext())
	})
}

func TestAFailedSendAndAMessageThatReachesNoHandlerAreErrors(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		spans := newTracing()
		c := r.Container("notes", append(spans.on, handlers.WithUnknownTypeWait(0))...)
		rig.Collect[note](c)
		r.Start(c)
		spans.within(r.Context(), "checkout", func(ctx context.Context) {
			rig.Equal(r, "a send to a missing temporary queue failed", r.Client().Send(ctx, note{}, "temporary-gone") != nil, true)
			r.Must(r.Client().Send(ctx, charge{}, "notes"))
		})
		r.Poison("notes", 1)
		r.Stop(c)
		rig.Equal(r, "the trace", spans.tree(), "\ncheckout\n send\n send notes\n  process notes poisoned")
		for _, span := range spans.Ended() {
			rig.Equal(r, span.Name()+" failed", span.Status().Code == codes.Error, span.Name() == "send" || span.Name() == "process notes")
		}
	})
}

func TestATraceThatIsNotSampledStaysSo(t *testing.T) {
	inMemory(t, func(r *rig.Rig) {
		caller, services := newTracing(sdk.WithSampler(sdk.NeverSample())), newTracing()
		orders, payments := shop(r, services.on, services.on)
		r.Start(orders, payments)
		checkOut(r, caller)
		rig.Equal(r, "the steps and the spans", []int{int(orders.Stats().Handled), len(services.Ended())}, []int{3, 0})
	})
}

func TestASendThatLeavesInACommitIsTracedAndRecorded(t *testing.T) {
	r, spans := rig.On(t, "sqlite"), newTracing()
	orders, _ := shop(r, append(spans.on, handlers.WithHistory()), nil)
	r.Start(orders)
	spans.within(r.Context(), "checkout", func(ctx context.Context) {
		r.Must(r.Client().Send(ctx, place{Key: "42"}, "orders", bus.WithID("first")))
	})
	r.Drain("orders", orders)
	rig.Equal(r, "the trace", spans.tree(), `
checkout
 send orders
  process orders handled
   send payments`)

	sent, err := envelope.Parse(r.Take("payments", 1)[0])
	r.Must(err)
	i := slices.IndexFunc(spans.Ended(), func(s sdk.ReadOnlySpan) bool { return s.Name() == "send payments" })
	r.Contains(sent.TraceParent, spans.Ended()[i].SpanContext().SpanID().String())
	runs, err := history.Conversation(r.Context(), r.Storage(), "first", 0)
	r.Must(err)
	rig.Equal(r, "the recorded send", runs[0].Sends[0].ID, sent.ID)
}
