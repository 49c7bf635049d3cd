package browser

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"net/http/httputil"
	"net/url"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/chromedp/chromedp"

	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/transport"
)

// incident is a dashboard behind a TLS proxy on a sub-path, over services with no options.
type incident struct {
	*tab
	shop *oncall.Shop
	home string
	// hang keeps the proxy from answering, and a retry's sends wait for a value from sends.
	hang  sync.RWMutex
	sends chan struct{}
}

func TestAnIncidentBehindAProxy(t *testing.T) {
	r := rig.On(t, "sqlite")
	i := &incident{shop: oncall.StartWith(r), sends: make(chan struct{})}
	inner := httptest.NewServer(dashboard.New(r.Intercepted(func(c rig.Call, do func() error) error {
		if c.Name == "send" && strings.HasSuffix(c.Messages[0].Queue, "-mail") {
			select {
			case <-i.sends:
			case <-t.Context().Done():
			}
		}
		return do()
	}), dashboard.WithHosts("ops.test"), dashboard.WithServices("orders", "payments", "shipping", "mail")))
	t.Cleanup(inner.Close)
	target, err := url.Parse(inner.URL)
	r.Must(err)
	forward := http.StripPrefix("/team/bus", httputil.NewSingleHostReverseProxy(target))
	proxy := httptest.NewTLSServer(http.HandlerFunc(func(w http.ResponseWriter, request *http.Request) {
		i.hang.RLock()
		defer i.hang.RUnlock()
		forward.ServeHTTP(w, request)
	}))
	t.Cleanup(proxy.Close)
	i.tab, i.home = openTab(r), strings.Replace(proxy.URL, "127.0.0.1", "ops.test", 1)+"/team/bus/"

	i.leadsFromAnOrderToItsFailure()
	i.keepsABadEdit()
	i.fitsAPhone()
	i.finishesABulkRetryAlone()
	i.saysWhenItIsNotLive()
}

func (i *incident) leadsFromAnOrderToItsFailure() {
	for _, order := range [][2]string{
		{"41", "visa"}, {"42", "declined: HTTP 402 Payment Required"}, {"43", "busy: HTTP 503 from the gateway"}, {"44", "busy: HTTP 503 from the gateway"},
		{"45", "declined: HTTP 402 Payment Required"}, {"46", "invalid gold card"},
	} {
		i.shop.Place(order[0], order[1])
	}
	i.Eventually("the failures", func() bool { return i.Depth("payments-poison") == 2 && i.Depth("orders-poison") == 1 })
	i.Send(oncall.CancelOrder{OrderID: "45"}, "orders")
	i.visit(i.home + sagaPage("45"))
	i.see("aborted")
	i.visit(i.home)
	i.see("2 being retried")
	i.screenshot("incident-services")
	i.press("2")
	i.see("Being retried", "The next attempt is in 5", "3 messages, 2 causes")
	i.screenshot("incident-failures")
	i.press("3")
	i.see("stuck", "retrying")
	i.screenshot("incident-sagas")
	i.find("gold")
	i.see("order 46", "the card is not valid")
	i.screenshot("incident-search")
	i.find("42")
	i.see("Stuck: payments.Charge is poisoned in payments")
	i.screenshot("incident-saga")
	i.click("payments.Charge")
	i.see("From the saga", "order 42")
}

func sagaPage(key string) string { return "?view=saga&service=orders&saga=order&key=" + key }

func (i *incident) keepsABadEdit() {
	const bad = `{"OrderID": "42", "Card": visa}`
	i.click("Edit and retry")
	i.eval("document.querySelector('textarea').value = `" + bad + "`")
	i.click("Retry with this body")
	i.see("Nothing was sent: the new body is not JSON")
	rig.Equal(i.Rig, "the editor", i.eval("document.querySelector('textarea').value"), bad)
	i.screenshot("incident-edit")
	i.eval(`document.querySelector("textarea").value = '{"OrderID": "42", "Card": "visa"}'`)
	i.click("Retry with this body")
	i.see("Retried 1 message.")
	rig.Equal(i.Rig, "the address", i.eval("location.protocol + location.pathname"), "https:/team/bus/")
	i.do(chromedp.Reload())
	i.see("Being retried")
	rig.Equal(i.Rig, "notices after a reload", i.eval(`document.querySelector("#results").textContent`), "")
}

func (i *incident) fitsAPhone() {
	i.do(chromedp.EmulateViewport(390, 800))
	defer i.do(chromedp.EmulateViewport(1100, 760))
	for name, query := range map[string]string{
		"services": "", "sagas": "?view=sagas", "saga": sagaPage("45"), "failures": "?view=failures&service=payments", "search": "?view=find&q=checkout-43",
	} {
		i.visit(i.home + query)
		i.see("Sagabus")
		i.screenshot("phone-" + name)
		rig.Equal(i.Rig, "what is off the screen of "+name, i.eval(offScreen), "")
	}
	i.visit(i.home + "?view=failures&key=45")
	i.click("Retry")
	i.see("Retry 1 message?", "whose saga has ended")
	i.screenshot("phone-question")
	rig.Equal(i.Rig, "what is off the screen of a question", i.eval(offScreen), "")
}

const offScreen = `[...document.querySelectorAll("header *, main td, main .badge, main .notice, main a, main button")].filter(e => e.getBoundingClientRect().right > innerWidth).map(e => e.textContent)`

func (i *incident) finishesABulkRetryAlone() {
	const n = 200
	msgs := make([]transport.Message, n)
	for m := range msgs {
		e := &envelope.Envelope{Failure: &envelope.Failure{Service: "mail", Time: time.Now(), Error: "cannot reach " + []string{`"rome"`, `"oslo"`, `"oslo"`, `"oslo"`}[m%4]}}
		e.ID, e.Source, e.Type = fmt.Sprint("m", m), "test", "mail.Send"
		wire, err := e.MarshalJSON()
		i.Must(err)
		msgs[m] = transport.Message{Queue: i.Storage().Queue("mail-poison"), Body: wire}
	}
	i.Must(i.Storage().Transport.Send(i.Context(), msgs))
	i.visit(i.home + "?view=failures&service=mail")
	i.eval(`document.querySelector("main input[type=search]").focus()`)
	i.press("oslo\r")
	i.see("service: mail", "text: oslo", "Retry all 150")
	i.click("Show more")
	i.see("cause: ", "text: oslo")
	i.click("Retry all 150")
	i.see("Retrying: 0 of 150 messages", "You can leave this page")
	for range 128 { // enough for the first batch, in whatever order the queue has them
		i.sends <- struct{}{}
	}
	i.Eventually("some progress", func() bool { return i.eval(`document.querySelector("progress").value > 0`) == "true" })
	i.screenshot("incident-progress")
	i.visit("about:blank")
	close(i.sends)
	i.Eventually("the rest", func() bool { return i.Depth("mail") == 150 })
	i.visit(i.home)
	i.see("Retried 150 messages.")
	rig.Equal(i.Rig, "what the filter left out", i.Depth("mail-poison"), 50)
}

func (i *incident) saysWhenItIsNotLive() {
	says := func(text string) {
		i.Helper()
		i.Eventually(fmt.Sprintf("the page to say %q", text), func() bool { return i.eval(`document.querySelector("#live").textContent`) == text })
	}
	i.eval(`getSelection().selectAllChildren(document.querySelector("h1"))`)
	says("paused while text is selected")
	i.eval(`getSelection().removeAllRanges()`)
	says("live")

	// A link ahead of the focused one goes, and the focus must stay.
	i.eval(`[...document.querySelectorAll("main a")].find(a => a.textContent === "shipping").focus()`)
	i.hang.Lock()
	release := sync.OnceFunc(i.hang.Unlock)
	defer release()
	i.Enqueue("shipping-poison", []byte("no envelope"))
	i.Poison("payments", 1)
	says("out of date")
	release()
	says("live")
	i.Eventually("a refresh", func() bool {
		return i.eval(`document.querySelector("a.badge[href$='service=shipping']")?.textContent`) == "1"
	})
	rig.Equal(i.Rig, "the focus", i.eval("document.activeElement.textContent"), "shipping")
}
