package sendonly_test

import (
	"context"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/transport"
)

const (
	structured = "Content-Type: application/cloudevents+json"
	batch      = "Content-Type: application/cloudevents-batch+json"
	binary     = "ce-specversion: 1.0|ce-id: 1|ce-source: web|ce-type: a.B"
)

// event returns a valid event with more members.
func event(members string) string {
	return `{"specversion":"1.0","id":"1","source":"web","type":"a.B"` + members + `}`
}

// sentTo keeps the envelopes that a back end is given.
type sentTo struct {
	transport.Transport
	t    *testing.T
	sent []*envelope.Envelope
	err  error
}

func (s *sentTo) Send(_ context.Context, msgs []transport.Message) error {
	for _, m := range msgs {
		e, err := envelope.Parse(m.Body)
		if err != nil {
			s.t.Error(err)
		}
		s.sent = append(s.sent, e)
	}
	return s.err
}

func recording(t *testing.T, opts ...sendonly.Option) (*sendonly.Client, *sentTo) {
	queues := &sentTo{Transport: memory.NewTransport(), t: t}
	return sendonly.New(backend.New(queues, memory.NewStore(), nil, backend.WithLogger(slog.New(slog.DiscardHandler))), opts...), queues
}

// post takes its headers with bars between.
func post(h http.Handler, path, headers string, body io.Reader) *httptest.ResponseRecorder {
	r, w := httptest.NewRequest(http.MethodPost, path, body), httptest.NewRecorder()
	for header := range strings.SplitSeq(headers, "|") {
		name, value, _ := strings.Cut(header, ": ")
		r.Header.Add(name, value)
	}
	h.ServeHTTP(w, r)
	return w
}

func expectAnswer(t *testing.T, w *httptest.ResponseRecorder, status int, text string) {
	t.Helper()
	if w.Code != status || !strings.Contains(w.Body.String(), text) {
		t.Errorf("got %d %.300q, want %d %q", w.Code, w.Body, status, text)
	}
}

func TestTheHandlerRefusesBadRequestsAndSendsNothing(t *testing.T) {
	client, queues := recording(t)
	h := sendonly.Handler(client, sendonly.WithServices("shipping"), sendonly.WithTopics("sales"))
	type refused struct {
		headers, body string
		status        int
		text          string
	}
	cases := []refused{
		{"Content-Type: application/json", event(""), 415, "holds no CloudEvent"},
		{"Content-Type: application/cloudevents+xml", "<a/>", 415, "are not read"},
		{structured + "|Content-Encoding: gzip", "", 415, "uncompressed"},
		{structured + "|Origin: http://localhost:7244", event(""), 403, "web pages"},
		{structured + "|Origin: null", event(""), 403, "web pages"},
		{structured + "|Sec-Fetch-Site: same-origin", event(""), 403, "web pages"},
		{structured, "", 400, "not valid JSON"},
		{structured, event(`,"data":{`), 400, "not valid JSON"},
		{structured, event(",\"data\":\"\xff\""), 400, "UTF-8"},
		{structured, event("") + "\n" + event(""), 400, "more follows"},
		{structured, "[" + event("") + "]", 400, "is an array"},
		{structured, `{"specversion":"1.0","id":"1","type":"a.B"}`, 400, `"source" is missing`},
		{structured, `{"specversion":"1.0","id":1,"source":"web","type":"a.B"}`, 400, `"id" must be a string`},
		{structured, `{"specversion":"0.3","id":"1","source":"web","type":"a.B"}`, 400, "CloudEvents 1.0"},
		{structured, `{"specversion":"1.0","id":"a\nb","source":"web","type":"a.B"}`, 400, "control characters"},
		{structured, `{"specversion":"1.0","id":"1","source":"web","type":"sagabus.Receipt"}`, 400, "belongs to Sagabus"},
		{structured, event(`,"TYPE":"c.D"`), 400, "twice"},
		{structured, event(`,"time":"yesterday"`), 400, "RFC 3339"},
		{structured, event(`,"tenant":{}`), 400, "put structures"},
		{structured, event(`,"ſbonly":"x"`), 400, "not an attribute name"},
		{structured, event(`,"headers":"tenant=a"`), 400, "object of strings"},
		{structured, event(`,"headers":{"a":1}`), 400, "object of strings"},
		{structured, event(`,"data":1,"data_base64":"AA=="`), 400, "two bodies"},
		{structured, event(`,"data_base64":"!"`), 400, "standard base64"},
		{structured, event(`,"replyto":"payments"`), 403, "may not reach"},
		{structured, event(`,"note":"` + strings.Repeat("x", 20_000) + `"`), 413, "attributes"},
		{structured, event(`,"headers":{"a":"` + strings.Repeat("x", 40_000) + `"}`), 413, "headers"},
		{structured, event(`,"data":"` + strings.Repeat("x", 300_000) + `"`), 413, "too large for this back end"},
		{binary + "|Content-Type: application/json", "{a}", 400, "not valid JSON"},
		{binary + "|ce-id: 2", "", 400, "twice"},
		{binary + "|ce-data: 2", "", 400, "not an attribute name"},
		{"ce-id: 1", "", 400, `"specversion" is missing`},
		{batch, event(""), 400, "must be a JSON array"},
		{batch, "[" + event("") + ",", 400, "not valid JSON"},
		{batch, "[" + event("") + ",{}]", 400, "event 2"},
		{batch, "[" + strings.Repeat(event("")+",", 1000) + event("") + "]", 413, "1000 events"},
	}
	for _, own := range []string{"sagabus", "dataref", "sbto", "SBonly", "sbprogress", "sbfailure", "sbdue", "sbsealed", "sbtick", "sbfuture"} {
		cases = append(cases, refused{structured, event(`,"` + own + `":"1"`), 400, "belongs to Sagabus"},
			refused{binary + "|ce-" + own + ": 1", "", 400, "belongs to Sagabus"}, refused{batch, "[" + event(`,"`+own+`":"1"`) + "]", 400, "belongs to Sagabus"})
	}
	for _, c := range cases {
		expectAnswer(t, post(h, "/services/shipping", c.headers, strings.NewReader(c.body)), c.status, c.text)
	}
	for _, path := range []string{"/", "/services", "/queues/shipping", "/services/sales", "/topics/shipping", "/services/shipping-poison", "/services/shipping/../payments"} {
		expectAnswer(t, post(h, path, structured, strings.NewReader(event(""))), http.StatusNotFound, "")
	}
	w := httptest.NewRecorder()
	h.ServeHTTP(w, httptest.NewRequest(http.MethodGet, "/services/shipping", nil))
	expectAnswer(t, w, http.StatusMethodNotAllowed, "POST")
	if len(queues.sent) > 0 {
		t.Errorf("%d messages were sent", len(queues.sent))
	}
}

func TestTheHandlerReadsEventsAsProgramsWriteThem(t *testing.T) {
	for _, c := range []struct{ headers, body, wantData, wantSubject string }{
		{"Content-Type: Application/CloudEvents+JSON; charset=utf-8", "\ufeff" + event(`,"Subject":"s","time":null,"data":{"a":9007199254740993}`) + "\r\n", `{"a":9007199254740993}`, "s"},
		{structured, event(`,"datacontenttype":"text/xml","data":"<a b=\"c\"/>"`), `<a b="c"/>`, ""},
		{structured, event(`,"data":"text"`), `"text"`, ""},
		{structured, event(`,"data_base64":"AP8="`), "\x00\xff", ""},
		{structured + "|Sec-Fetch-Mode: cors", event(`,"data":null`), "", ""},
		{binary + "|ce-subject: K%C3%B6ln%20a+b|Content-Type: text/plain", `"quoted"`, `"quoted"`, "Köln a+b"},
		{binary + "|ce-subject: 100%|Content-Type: application/json", "\ufeff{}", "{}", "100%"},
		{binary + "|Content-Type: application/json", " {\"a\": 1}\r\n", `{"a": 1}`, ""},
		{structured, event(`,"datacontenttype":"application/json","data_base64":"e30K"`), "{}", ""},
		{binary + `|ce-subject: "a \"b\""|Content-Type: application/x-www-form-urlencoded`, `{"a":1}`, `{"a":1}`, `a "b"`},
	} {
		client, queues := recording(t)
		w := post(sendonly.Handler(client, sendonly.WithServices(" Shipping ")), "/services/SHIPPING/", c.headers, strings.NewReader(c.body))
		if expectAnswer(t, w, http.StatusAccepted, ""); len(queues.sent) != 1 {
			t.Fatalf("%s: %d messages", c.body, len(queues.sent))
		}
		if e := queues.sent[0]; string(e.Data) != c.wantData || e.Subject != c.wantSubject || e.ID != "1" || e.Source != "web" || e.Time.IsZero() {
			t.Errorf("%s: got %+v with the body %q", c.body, e.Attributes, e.Data)
		}
	}
}

func TestTheHandlerRunsHooksAndContinuesTheRequestsTrace(t *testing.T) {
	const parent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"
	client, queues := recording(t, sendonly.WithOutgoingHook(func(_ context.Context, m *bus.Outgoing) error {
		m.Headers["tenant"] = "checked " + m.Headers["tenant"]
		return nil
	}))
	h := sendonly.Handler(client, sendonly.WithServices("shipping"))
	expectAnswer(t, post(h, "/services/shipping", structured+"|traceparent: "+parent, strings.NewReader(event(`,"headers":{"tenant":"a"}`))), http.StatusAccepted, "")
	if e := queues.sent[0]; e.Headers["tenant"] != "checked a" || e.TraceParent != parent {
		t.Errorf("got %+v", e)
	}
}

// endless counts what is read of it.
type endless struct{ read int }

func (e *endless) Read(p []byte) (int, error) {
	e.read += len(p)
	return len(p), nil
}

func TestTheHandlerStopsReadingAtItsLimit(t *testing.T) {
	client, _ := recording(t)
	h, body := sendonly.Handler(client, sendonly.WithServices("shipping"), sendonly.WithMaxRequestSize(1000)), &endless{}
	announcing := http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		r.ContentLength = 1001
		h.ServeHTTP(w, r)
	})
	if expectAnswer(t, post(announcing, "/services/shipping", binary, body), http.StatusRequestEntityTooLarge, "1000 bytes"); body.read > 0 {
		t.Errorf("%d bytes were read of a body that was announced as too large", body.read)
	}
	if expectAnswer(t, post(h, "/services/shipping", binary, body), http.StatusRequestEntityTooLarge, "1000 bytes"); body.read > 1001 {
		t.Errorf("%d bytes were read", body.read)
	}
	expectAnswer(t, post(h, "/services/shipping", binary, io.LimitReader(body, 1000)), http.StatusAccepted, "")
}

func TestTheHandlersTokenAndMistakes(t *testing.T) {
	client, queues := recording(t)
	shipping := sendonly.WithServices("shipping")
	h := sendonly.Handler(client, shipping, sendonly.WithToken("sesame\n"))
	for authorization, status := range map[string]int{"": 401, "Bearer": 401, "Bearer sesam": 401, "Basic sesame": 401, "bearer  sesame": 202} {
		expectAnswer(t, post(h, "/services/shipping", binary+"|Authorization: "+authorization, nil), status, "")
	}
	expectAnswer(t, post(h, "/services/other", binary, nil), http.StatusUnauthorized, "")
	for _, opts := range [][]sendonly.HandlerOption{nil, {shipping, sendonly.WithToken("")}, {shipping, sendonly.WithTopics("a b")}, {shipping, sendonly.WithMaxRequestSize(0)}} {
		expectAnswer(t, post(sendonly.Handler(client, opts...), "/services/shipping", binary, nil), http.StatusInternalServerError, "set up wrongly")
	}
	queues.err = errors.New("db.internal is down")
	w := post(h, "/services/shipping", binary+"|Authorization: Bearer sesame", nil)
	if expectAnswer(t, w, http.StatusServiceUnavailable, "same ids"); strings.Contains(w.Body.String(), "db.internal") {
		t.Errorf("the caller learns %q", w.Body)
	}
}
