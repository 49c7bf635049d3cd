package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/url"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

type session struct {
	*tab
	shop         *oncall.Shop
	server, home string
}

// TestDashboard is one sitting, since a browser is slow to start.
func TestDashboard(t *testing.T) {
	r := rig.On(t, "sqlite")
	r.Prefix = "staging"
	mux := http.NewServeMux()
	mux.Handle("/ops/bus/", http.StripPrefix("/ops/bus", dashboard.New(r.Backend())))
	mux.Handle("/viewer", dashboard.New(r.Backend(), dashboard.WithReadOnly(), dashboard.WithHosts("Ops.test")))
	server := httptest.NewServer(mux)
	t.Cleanup(server.Close)
	s := &session{tab: openTab(r), server: server.URL, home: server.URL + "/ops/bus/"}

	s.explainsEmptyPages()
	s.followsAnIncidentLive()
	s.refusesOtherSitesAndReaders()
	s.findsAndRetriesByKeyboard()
	s.keepsTextAsText()
	s.editsAndDeletes()
}

func (s *session) explainsEmptyPages() {
	for _, page := range [][2]string{
		{"failures", "No failures"}, {"sagas", "No sagas yet"}, {"topics", "No subscriptions"},
		{"trace&id=x", "handlers.WithHistory()"}, {"services", "No services yet"},
	} {
		s.visit(s.home + "?view=" + page[0])
		s.see(page[1])
	}
}

func (s *session) followsAnIncidentLive() {
	s.shop = oncall.Start(s.Rig)
	s.shop.Incident()
	s.see("shipping", "poisoned", "the gateway timed out")
	s.screenshot("services")
}

func (s *session) refusesOtherSitesAndReaders() {
	listing, err := inspect.New(s.Storage()).Poison(s.Context(), inspect.Selector{}, nil)
	s.Must(err)
	form := func(action string) string {
		return fmt.Sprintf(`<form method="post" action=%q><input name="ref" value=%q><button name="do" value="delete">Go</button></form>`, action, listing.Messages[0].Ref)
	}
	other := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) { fmt.Fprint(w, "<!doctype html>", form(s.home)) }))
	s.Cleanup(other.Close)
	s.visit(other.URL)
	s.click("Go")
	s.see("cross-origin request")

	s.visit(strings.Replace(s.home, "127.0.0.1", "rebound.test", 1))
	s.see("does not answer to this host name")

	s.visit(strings.Replace(s.server, "127.0.0.1", "ops.test", 1) + "/viewer?view=failures")
	s.see("read-only", "2 messages, 1 cause")
	rig.Equal(s.Rig, "buttons for a reader", s.eval(`document.querySelectorAll("main button").length`), "0")
	s.eval("document.body.innerHTML = `" + form("?view=failures") + "`")
	s.click("Go")
	s.see("This dashboard is read-only.")
	rig.Equal(s.Rig, "poison messages", s.Depth("payments-poison"), 2)
}

func (s *session) findsAndRetriesByKeyboard() {
	s.visit(s.home)
	const background = "getComputedStyle(document.body).backgroundColor"
	light := s.eval(background)
	s.press("t")
	s.find("42")
	s.see("order 42", "pending timeout", `"paying"`)
	if s.eval(background) == light {
		s.Error("the dark theme did not last to the next page")
	}
	s.press("2")
	s.see("2 messages, 1 cause")
	s.screenshot("failures")
	s.press("jjk\r")
	s.see("Edit and retry", `"OrderID": "4`)
	s.screenshot("message")
	s.press("2")
	s.see("Retry all 2")
	s.click("Retry all 2")
	s.see("Retried 2 messages.", "No failures")
	rig.Equal(s.Rig, "the path after a retry", s.eval("location.pathname"), "/ops/bus/")

	s.shop.AwaitRuns("42", 7)
	s.press("3")
	s.see("Last step", "completed")
	s.screenshot("sagas")
	s.find("42")
	s.see("Timeline", `"shipping" "shipped"`)
	s.screenshot("saga")
	s.click("Conversation")
	s.see("attempt 2")
	rig.Equal(s.Rig, "lanes", s.eval(`[...document.querySelectorAll(".lane text")].map(t => t.textContent)`), "web,orders,payments,shipping")
	rig.Equal(s.Rig, "arrows", s.eval(`[...document.querySelectorAll(".arrow")].map(a => a.classList[1])`), "good,warn,bad,good,good,good,good")
	s.screenshot("trace")
	s.press("jj\r")
	s.see("charging the card card=visa")
	s.screenshot("run")
}

const markup = `"'></textarea></title><img class=injected src=x onerror=alert(1)>{{.}}&#/..?`

func (s *session) keepsTextAsText() {
	s.shop.Place(markup, "declined "+markup)
	s.shop.AwaitRuns(markup, 2)
	s.shop.AwaitPoison(1)
	check := func(text string) {
		s.see(text)
		rig.Equal(s.Rig, "elements from a message", s.eval(`document.querySelectorAll(".injected").length`), "0")
	}
	for _, query := range []string{
		"services", "service&service=payments&peek=1", "failures&error=" + url.QueryEscape(markup), "sagas&q=" + url.QueryEscape(markup),
		"saga&key=" + url.QueryEscape(markup+"?"), "find&q=" + url.QueryEscape(markup), "trace&id=" + url.QueryEscape(oncall.Conversation(markup)), "failures",
	} {
		s.visit(s.home + "?view=" + query)
		check("<img class=injected")
	}
	s.press("j\r")
	check("Edit and retry")
}

func (s *session) editsAndDeletes() {
	s.click("Edit and retry")
	s.eval(`document.querySelector("textarea").value = '{\n "OrderID": "fixed", "Card": "visa"\n}'`)
	s.click("Retry with this body")
	s.see("Retried 1 message.")
	rig.Equal(s.Rig, "the edited charge", s.shop.Charges.Await(s.Rig, 4)[3], oncall.Charge{OrderID: "fixed", Card: "visa"})

	s.shop.Place("50", "declined")
	s.shop.AwaitPoison(1)
	s.visit(s.home + "?view=failures")
	s.click("Delete…")
	s.see("Delete 1 message for good?")
	// One that fails while the question is open is not part of the answer.
	s.shop.Place("51", "declined")
	s.shop.AwaitPoison(2)
	s.click("Delete")
	s.see("Deleted 1 message.", "1 message, 1 cause")
}
