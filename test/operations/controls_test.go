package operations

import (
	"html"
	"net/http"
	"net/http/httptest"
	"net/url"
	"regexp"
	"strings"
	"testing"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func controls(s shell) {
	shop := oncall.Start(s.Rig)
	shop.Incident()
	shop.Stop()
	s.says(3, "pause paymnets", "there is no queue")
	s.says(0, "pause Payments", "Paused payments.")
	s.Send(oncall.Charge{}, "payments")
	s.Send(oncall.Charge{}, "payments", bus.After(time.Hour))
	s.says(0, "queues payments", "payments 2 1 1 ", "paused since")
	s.says(1, "purge payments", "holds 2 messages", "1 scheduled", "nothing was deleted")
	s.typing("y\n").says(0, "purge payments", "Deleted 2 messages.")
	s.says(0, "purge orders --yes", "Deleted 0 messages. Kept")
	s.says(0, "resume payments", "Resumed payments.")
	s.says(0, "resume payments", "payments is not paused.")

	s.says(3, "sagas abort orders order 404 --yes", "is not stored")
	s.says(1, "sagas terminate orders order 42", `Terminate the saga order "42" of orders?`, "drops 1 pending timeout", "nothing was terminated")
	s.says(0, "sagas terminate orders order 42 --reason fraud --yes", "The saga is terminated.")
	s.says(0, "sagas list --status terminated", "42 terminated")
	s.says(0, "sagas show 42", "Reason fraud")
	s.says(2, "sagas abort orders order 42", "is already terminated")
	s.typing("yes\n").says(0, "sagas erase orders order 42", "1 message in poison queues", "The saga is erased.")
	s.says(3, "sagas show 42", "no saga has the key")
	rig.Equal(s.Rig, "the other order's poison message", s.Depth("payments-poison"), 1)
}

var hiddenField = regexp.MustCompile(`type="hidden" name="(\w+)" value="([^"]*)"`)

func TestTheDashboardsControlsAndMetrics(t *testing.T) {
	t.Parallel()
	r := rig.On(t, "sqlite")
	shop := oncall.Start(r)
	shop.Incident()
	shop.IsGatewayDown.Store(true)
	const oddKey = "<b>a+b\nc"
	r.Send(oncall.PlaceOrder{OrderID: oddKey, Card: "visa"}, "orders")
	shop.AwaitPoison(3)
	shop.Stop()
	r.Send(oncall.Charge{}, "payments")
	site := dashboard.New(r.Backend())
	call := func(h http.Handler, status int, query string, form url.Values) string {
		t.Helper()
		request, response := httptest.NewRequest(http.MethodGet, "http://localhost/?"+query, nil), httptest.NewRecorder()
		if form != nil {
			request = httptest.NewRequest(http.MethodPost, "http://localhost/", strings.NewReader(form.Encode()))
			request.Header.Set("Content-Type", "application/x-www-form-urlencoded")
		}
		if h.ServeHTTP(response, request); response.Code != status {
			t.Fatalf("%s %v gave %d, want %d:\n%s", query, form, response.Code, status, response.Body)
		}
		return response.Body.String()
	}
	// agree sends the form of a question back, as a browser would.
	agree := func(status int, question string) string {
		t.Helper()
		form := url.Values{"confirmed": {"yes"}, "reason": {"fraud"}}
		for _, field := range hiddenField.FindAllStringSubmatch(question, -1) {
			form.Set(field[1], html.UnescapeString(field[2]))
		}
		return call(site, status, "", form)
	}

	pause := url.Values{"control": {"pause"}, "service": {"payments"}}
	call(dashboard.New(r.Backend(), dashboard.WithReadOnly()), http.StatusForbidden, "", pause)
	call(site, http.StatusSeeOther, "", pause)
	r.Contains(call(site, http.StatusOK, "view=services", nil), ">paused<")
	r.Contains(call(site, http.StatusOK, "view=service&service=payments", nil), ">Resume<", "Purge…")
	r.Contains(call(dashboard.Metrics(r.Backend()), http.StatusOK, "", nil), "# TYPE sagabus_queue_due gauge\n", "sagabus_queue_due{service=\"payments\"} 1\n",
		"sagabus_queue_scheduled{service=\"payments\"} 0\n", "sagabus_queue_poison{service=\"payments\"} 3\n", "sagabus_service_paused{service=\"payments\"} 1\n",
		"sagabus_queue_oldest_due_seconds{service=\"orders\"} 0\n")

	question := call(site, http.StatusOK, "", url.Values{"control": {"purge"}, "service": {"payments"}})
	r.Contains(question, "holds 1 message")
	r.Contains(agree(http.StatusOK, question), "Deleted 1 message.")

	saga := "&service=orders&saga=order&key=" + url.QueryEscape(oddKey)
	r.Contains(call(site, http.StatusOK, "view=saga"+saga, nil), "Abort…", "Terminate…", "Erase…")
	question = call(site, http.StatusOK, "view=confirm&control=terminate"+saga, nil)
	r.Contains(question, "&lt;b&gt;a")
	agree(http.StatusBadRequest, regexp.MustCompile(`name="run" value="`).ReplaceAllString(question, "${0}earlier"))
	agree(http.StatusSeeOther, question)
	r.Contains(call(site, http.StatusOK, "view=saga"+saga, nil), "Reason: fraud")
	agree(http.StatusOK, call(site, http.StatusOK, "view=confirm&control=erase"+saga, nil))
	call(site, http.StatusNotFound, "view=saga"+saga, nil)
	call(site, http.StatusBadRequest, "view=confirm&control=melt"+saga, nil)
}
