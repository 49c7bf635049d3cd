package dashboard_test

import (
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/transport"
)

// The pages themselves are tested in a browser, in test/browser.
func TestOddRequestsGetAClearAnswer(t *testing.T) {
	queues := memory.NewTransport()
	const failed = `{"specversion":"1.0","id":"m1","source":"s","type":"t","sbfailure":"{\"error\":\"no\",\"service\":\"mail\"}"}`
	if err := queues.Send(t.Context(), []transport.Message{{Queue: "mail-poison-poison", Body: []byte(failed)}}); err != nil {
		t.Fatal(err)
	}
	handler := dashboard.New(backend.New(queues, nil, nil), dashboard.WithHosts(" https://Ops.test:8443/bus "))
	for _, c := range []struct {
		url, form string
		status    int
		text      string
	}{
		{"http://localhost:1/any/path", "", http.StatusOK, "handlers.WithHistory()"},
		{"http://[::1]:1/?asset=app.css", "", http.StatusOK, "color-scheme"},
		{"http://OPS.test./?view=failures", "", http.StatusOK, "queue=mail-poison-poison"},
		{"http://localhost/?view=message&queue=mail-poison-poison&ref=m1", "", http.StatusOK, "Edit and retry"},
		{"http://localhost.test/", "", http.StatusForbidden, "WithHosts"},
		{"http://127.0.0.1.test/", "", http.StatusForbidden, "WithHosts"},
		{"http://localhost/?view=nothing", "", http.StatusNotFound, "no such page"},
		{"http://localhost/?view=service&service=a_b", "", http.StatusBadRequest, "not a service name"},
		{"http://localhost/?view=sagas&status=lost", "", http.StatusBadRequest, "not a status"},
		{"http://localhost/?view=sagas", "", http.StatusServiceUnavailable, "SAGABUS_STORE_URL"},
		{"http://localhost/?view=delete&ref=m1&do=delete", "", http.StatusOK, "for good?"},
		{"http://localhost/", "do=delete", http.StatusBadRequest, "neither a message nor a cause"},
		{"http://localhost/", "do=delete&ref=m2", http.StatusNotFound, "no longer in the poison queue"},
		{"http://localhost/", "do=edit&ref=m1&body={", http.StatusBadRequest, "not JSON: line 1"},
		{"http://localhost/", "do=edit&ref=m1&body=" + strings.Repeat("1", 9<<20), http.StatusBadRequest, "8 MiB"},
	} {
		request := httptest.NewRequest(http.MethodGet, c.url, strings.NewReader(c.form))
		if c.form != "" {
			request.Method = http.MethodPost
			request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		response := httptest.NewRecorder()
		handler.ServeHTTP(response, request)
		if response.Code != c.status || !strings.Contains(response.Body.String(), c.text) {
			t.Errorf("%s %.40s: got %d, want %d with %q:\n%s", c.url, c.form, response.Code, c.status, c.text, response.Body)
		}
	}
	if counts, err := queues.Count(t.Context(), "mail-poison-poison"); counts.Total != 1 {
		t.Errorf("the poison queue has %+v, %v", counts, err)
	}
}
