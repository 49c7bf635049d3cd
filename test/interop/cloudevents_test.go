// Package interop checks the wire format against other people's libraries.
package interop

import (
	"encoding/json"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/cloudevents/sdk-go/v2/event"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

type Order struct{ ID string }

var attributeName = regexp.MustCompile(`^[a-z0-9]{1,20}$`)

func TestTheSDKReadsOurEnvelopes(t *testing.T) {
	b := storage.New()
	b.Transport, b.Blobs = memory.NewTransport(), memory.NewBlobs()
	cause := &envelope.Envelope{Attributes: envelope.Attributes{ID: "first", Source: "web", Type: "t"}}
	ttl, session := time.Hour, "k"
	for name, c := range map[string]struct {
		msg      any
		options  collect.Options
		wantData string
		wantSet  []string
	}{
		"plain":   {msg: Order{"42"}, wantData: `{"ID":"42"}`, wantSet: []string{"correlationid", "causationid"}},
		"options": {Order{"42"}, collect.Options{TTL: &ttl, Session: &session, Headers: map[string]string{"X-Tenant-Id": "ü"}}, `{"ID":"42"}`, []string{"expirytime", "partitionkey"}},
		"binary":  {msg: collect.Raw{Type: "interop.Order", Body: []byte{0, 255}}, wantData: "\x00\xff"},
		"large":   {msg: Order{strings.Repeat("x", 1<<20)}, options: collect.Options{After: time.Hour}, wantSet: []string{"dataref"}},
	} {
		t.Run(name, func(t *testing.T) {
			step := &collect.Collector{Sender: b.Sender("orders"), In: &collect.Incoming{Envelope: cause}, Saga: &collect.Saga{Address: envelope.Address{Saga: "a", Instance: "b", Run: "c"}}}
			s, err := step.Build(collect.ToTopic, "news", c.msg, c.options)
			if err != nil {
				t.Fatal(err)
			}
			s.Envelope.Progress.Seen, s.Envelope.Failure = 1, &envelope.Failure{Error: "line\nbreak"}
			packed, err := bodies.Pack(t.Context(), b, ledger.Holder{Service: s.To}, s.Envelope)
			if err != nil {
				t.Fatal(err)
			}
			var got event.Event
			if err := json.Unmarshal(packed.Wire, &got); err != nil {
				t.Fatal(err)
			}
			if err := got.Validate(); err != nil {
				t.Error(err)
			}
			if got.ID() != s.Envelope.ID || got.Source() != "orders" || got.Type() != "interop.Order" || !got.Time().Equal(s.Envelope.Time) || string(got.Data()) != c.wantData {
				t.Errorf("the SDK read %s from %.500s", got, packed.Wire)
			}
			for _, extension := range c.wantSet {
				if got.Extensions()[extension] == nil {
					t.Errorf("%s is missing", extension)
				}
			}
			for extension := range got.Extensions() {
				if !attributeName.MatchString(extension) {
					t.Errorf("%q is not an attribute name", extension)
				}
			}
		})
	}
}

func TestWeReadTheSDKsEvents(t *testing.T) {
	sent := event.New()
	sent.SetID("1")
	sent.SetSource("https://shop.example/web")
	sent.SetType("interop.Order")
	sent.SetExtension("correlationid", "first")
	if err := sent.SetData(event.ApplicationJSON, Order{"42"}); err != nil {
		t.Fatal(err)
	}
	raw, err := json.Marshal(sent)
	if err != nil {
		t.Fatal(err)
	}
	got, err := envelope.Parse(raw)
	if err != nil || got.Source != sent.Source() || got.CorrelationID != "first" || string(got.Data) != `{"ID":"42"}` {
		t.Errorf("got %+v, %v", got, err)
	}
}
