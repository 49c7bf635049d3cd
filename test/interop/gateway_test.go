package interop

import (
	"context"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/binding"
	"github.com/cloudevents/sdk-go/v2/event"
	"github.com/cloudevents/sdk-go/v2/protocol"
	cehttp "github.com/cloudevents/sdk-go/v2/protocol/http"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/sendonly"
)

type arrival struct {
	bus.Metadata
	body string
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// gateway returns the address of one that reaches the service "orders" and its topic "news".
func gateway(t *testing.T) (url string, arrivals <-chan arrival) {
	b, got := backend.New(memory.NewTransport(), memory.NewStore(), memory.NewBlobs()), make(chan arrival, 10)
	c := handlers.NewContainer("orders", handlers.WithBackend(b))
	c.Subscribe("news")
	handlers.RegisterFunc(c, func(_ context.Context, b *bus.Bus, m bus.Raw) error {
		got <- arrival{b.Message(), string(m.Body)}
		return nil
	})
	must(t, c.Start(t.Context()))
	server := httptest.NewServer(sendonly.Handler(sendonly.New(b), sendonly.WithServices("orders"), sendonly.WithTopics("news"), sendonly.WithToken("sesame")))
	t.Cleanup(func() {
		server.Close()
		must(t, c.Stop(context.Background()))
	})
	return server.URL, got
}

// samples has an event for each kind of body, with its content type as its id.
func samples(t *testing.T) (events []event.Event) {
	for contentType, data := range map[string]any{
		event.ApplicationJSON: Order{"Köln"}, event.TextPlain: `say "hi"`, event.ApplicationXML: Order{"42"}, "application/octet-stream": []byte{0, 255},
	} {
		e := event.New()
		e.SetID(contentType)
		e.SetSource("https://shop.example/web")
		e.SetType("interop.Order")
		e.SetSubject("orders/42")
		e.SetTime(time.Date(2030, 1, 31, 9, 0, 0, 5, time.UTC))
		e.SetExtension("correlationid", "first")
		e.SetExtension("headers", `{"tenant":"north"}`)
		e.SetExtension("shelf", 7)
		must(t, e.SetData(contentType, data))
		events = append(events, e)
	}
	return events
}

func expectArrivals(t *testing.T, arrivals <-chan arrival, topic string, events []event.Event) {
	t.Helper()
	byID := map[string]arrival{}
	for range events {
		select {
		case got := <-arrivals:
			byID[got.ID] = got
		case <-time.After(2 * time.Minute):
			t.Fatalf("only %d events arrived", len(byID))
		}
	}
	for _, e := range events {
		got := byID[e.ID()]
		if got.body != string(e.Data()) || got.Source != e.Source() || got.Type != e.Type() || got.Subject != e.Subject() || !got.SentAt.Equal(e.Time()) || got.Topic != topic ||
			got.ContentType != e.DataContentType() || got.CorrelationID != "first" || got.Headers["tenant"] != "north" || got.Extensions["shelf"] != "7" {
			t.Errorf("sent %s\nand got %+v", e, got)
		}
	}
}

func TestTheSDKSendsThroughTheGateway(t *testing.T) {
	for name, inMode := range map[string]func(context.Context) context.Context{"binary": binding.WithForceBinary, "structured": binding.WithForceStructured} {
		t.Run(name, func(t *testing.T) {
			url, arrivals := gateway(t)
			send := func(path string, e event.Event, wantStatus int) {
				t.Helper()
				sender, err := cehttp.New(cehttp.WithTarget(url+path), cehttp.WithHeader("Authorization", "Bearer sesame"))
				must(t, err)
				result := sender.Send(inMode(t.Context()), binding.ToMessage(&e))
				var answer *cehttp.Result
				if !protocol.ResultAs(result, &answer) || answer.StatusCode != wantStatus || protocol.IsACK(result) != (wantStatus == http.StatusAccepted) {
					t.Fatalf("%s: got %v, want %d", path, result, wantStatus)
				}
			}
			events := samples(t)
			for path, topic := range map[string]string{"/services/orders": "", "/topics/news": "news"} {
				for _, e := range events {
					send(path, e, http.StatusAccepted)
				}
				expectArrivals(t, arrivals, topic, events)
			}
			send("/services/payments", events[0], http.StatusNotFound)
			events[0].SetExtension("sbonly", "another")
			send("/services/orders", events[0], http.StatusBadRequest)
		})
	}
}

func TestTheSDKSendsABatchThroughTheGateway(t *testing.T) {
	url, arrivals := gateway(t)
	events := samples(t)
	request, err := cehttp.NewHTTPRequestFromEvents(t.Context(), url+"/services/orders", events)
	must(t, err)
	request.Header.Set("Authorization", "Bearer sesame")
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	if must(t, response.Body.Close()); response.StatusCode != http.StatusAccepted {
		t.Fatal(response.Status)
	}
	expectArrivals(t, arrivals, "", events)
}
