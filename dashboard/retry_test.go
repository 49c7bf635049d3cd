package dashboard_test

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/transport"
)

func TestRetryingAnOldMessageAsksFirst(t *testing.T) {
	const old = `{"specversion":"1.0","id":"m1","source":"s","type":"t","time":"2001-01-01T00:00:00Z","data":"old"}`
	field := regexp.MustCompile(`name="(\w+)" value="([^"]*)"`)
	for action, want := range map[string]string{"retry": `"old"`, "edit": `"<new>"`} {
		queues := memory.NewTransport()
		if err := queues.Send(t.Context(), []transport.Message{{Queue: "mail-poison", Body: []byte(old)}}); err != nil {
			t.Fatal(err)
		}
		handler := dashboard.New(backend.New(queues, nil, nil))
		post := func(form url.Values) *httptest.ResponseRecorder {
			request := httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(form.Encode()))
			request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
			response := httptest.NewRecorder()
			handler.ServeHTTP(response, request)
			return response
		}

		question := post(url.Values{"do": {action}, "ref": {"m1"}, "body": {`"<new>"`}}).Body.String()
		if sent, _ := queues.Peek(t.Context(), "mail", 1); len(sent) > 0 || !strings.Contains(question, "Retry anyway") {
			t.Fatalf("%s sent %d messages, and showed:\n%s", action, len(sent), question)
		}
		answer := url.Values{}
		for _, match := range field.FindAllStringSubmatch(question, -1) {
			answer.Set(match[1], html.UnescapeString(match[2]))
		}
		status := post(answer).Code
		if sent, _ := queues.Peek(t.Context(), "mail", 2); status != http.StatusSeeOther || len(sent) != 1 || !strings.Contains(string(sent[0].Body), want) {
			t.Errorf("the confirmed %s gave the status %d and sent %+v", action, status, sent)
		}
	}
}
