package web

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"testing"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/example/shipping/shippingservice"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// openShop runs all services and the shop front, and returns the front's URL.
func openShop(t *testing.T) (string, *backend.Backend) {
	b, closeBackend := demo.Backend()
	t.Cleanup(closeBackend)
	db := demo.Must(shopdb.Open(t.Context(), b, t.TempDir()))
	t.Cleanup(func() { demo.Check(db.Close()) })
	on := handlers.WithBackend(b)
	t.Cleanup(demo.Start(orderservice.NewContainer(on), paymentservice.NewContainer(on), shippingservice.NewContainer(on)))
	printed, out := io.Pipe()
	served := make(chan error, 1)
	go func() {
		served <- Serve(t.Context(), b, db, " 127.0.0.1:0 ", out)
		out.Close()
	}()
	t.Cleanup(func() {
		if err := <-served; err != nil {
			t.Error(err)
		}
	})
	line := demo.Must(bufio.NewReader(printed).ReadString('\n'))
	return strings.TrimSpace(line[strings.Index(line, "http"):]), b
}

func request(t *testing.T, method, address string, form url.Values) *http.Request {
	r := demo.Must(http.NewRequestWithContext(t.Context(), method, address, strings.NewReader(form.Encode())))
	r.Header.Set("Content-Type", "application/x-www-form-urlencoded")
	r.Close = true
	return r
}

func fetch(r *http.Request) (status int, body string) {
	response, err := http.DefaultClient.Do(r)
	demo.Check(err)
	defer response.Body.Close()
	return response.StatusCode, string(demo.Must(io.ReadAll(response.Body)))
}

// watch connects to the stream, and returns what reads its next event.
func watch(t *testing.T, shop string) func() event {
	response, err := http.DefaultClient.Do(request(t, http.MethodGet, shop+"events", nil))
	demo.Check(err)
	t.Cleanup(func() { response.Body.Close() })
	lines := bufio.NewReader(response.Body)
	return func() (e event) {
		demo.Check(json.Unmarshal([]byte(strings.TrimPrefix(demo.Must(lines.ReadString('\n')), "data: ")), &e))
		demo.Must(lines.ReadString('\n'))
		return e
	}
}

func TestAnOrdersProgressIsPushedAlsoToABrowserThatComesLater(t *testing.T) {
	for address, end := range map[string]order.Stage{"12 Harbour Road": order.Shipped, " Nowhere ": order.Cancelled} {
		t.Run(address, func(t *testing.T) {
			shop, _ := openShop(t)
			expect := func(next func() event, id string) {
				var stages [3]order.Stage
				for range stages {
					if e := next(); e.OrderID == id && e.Conversation != "" {
						stages[e.Step-1] = e.Stage
					}
				}
				if stages != [3]order.Stage{order.Placed, order.Paid, end} {
					t.Errorf("the order %q went through %q", id, stages)
				}
			}
			early := watch(t, shop)
			status, id := fetch(request(t, http.MethodPost, shop+"orders", url.Values{"item": {"a teapot"}, "card": {"visa"}, "address": {address}}))
			if status != http.StatusAccepted {
				t.Fatal(status, id)
			}
			expect(early, id)
			expect(watch(t, shop), id)
		})
	}
}

func TestAFormThatIsSentTwiceIsOneStoredOrder(t *testing.T) {
	shop, _ := openShop(t)
	next := watch(t, shop)
	for _, o := range [][2]string{{"lunch-01", "a free lunch"}, {"teapot-1", "a teapot"}, {"teapot-1", "a teapot"}} {
		if status, id := fetch(request(t, http.MethodPost, shop+"orders", url.Values{"id": {o[0]}, "item": {o[1]}, "card": {"visa"}, "address": {"here"}})); id != o[0] {
			t.Fatal(status, id)
		}
	}
	for next().Stage != order.Shipped {
	}
	_, body := fetch(request(t, http.MethodGet, shop+"orders", nil))
	var orders []storedOrder
	demo.Check(json.Unmarshal([]byte(body), &orders))
	if len(orders) != 2 || orders[0].Stage != order.Shipped || orders[0].Steps != 3 || orders[1].Item != "a free lunch" || orders[1].Stage != "" {
		t.Errorf("got %s", body)
	}
}

func TestTextWithLineEndsStaysOneEvent(t *testing.T) {
	shop, b := openShop(t)
	sent := order.Progress{OrderID: "1", Detail: "<b>two</b>\n\ndata: lines\r\n"}
	demo.Check(sendonly.New(b).Publish(t.Context(), sent, order.ProgressTopic))
	if got := watch(t, shop)(); got.Progress != sent {
		t.Errorf("got %+v", got)
	}
}

func TestTheShopAnswersOnlyWhatItShould(t *testing.T) {
	shop, _ := openShop(t)
	ordering := func(item, address string) *http.Request {
		return request(t, http.MethodPost, shop+"orders", url.Values{"item": {item}, "card": {"visa"}, "address": {address}})
	}
	otherName, otherSite := request(t, http.MethodGet, shop, nil), ordering("a teapot", "here")
	otherName.Host = "shop.example"
	otherSite.Header.Set("Sec-Fetch-Site", "cross-site")
	for name, c := range map[string]struct {
		request *http.Request
		status  int
	}{
		"the page":          {request(t, http.MethodGet, shop, nil), http.StatusOK},
		"the dashboard":     {request(t, http.MethodGet, shop+"dashboard/", nil), http.StatusOK},
		"the probe":         {request(t, http.MethodGet, shop+"ready", nil), http.StatusOK},
		"an unknown item":   {ordering("a yacht", "here"), http.StatusBadRequest},
		"no address":        {ordering("a teapot", " "), http.StatusBadRequest},
		"a long address":    {ordering("a teapot", strings.Repeat("x", maxForm)), http.StatusBadRequest},
		"another host name": {otherName, http.StatusForbidden},
		"another site":      {otherSite, http.StatusForbidden},
	} {
		if status, body := fetch(c.request); status != c.status {
			t.Errorf("%s: got %d, want %d: %.200s", name, status, c.status, body)
		}
	}
}

func TestOnlyLoopbackIsListenedOn(t *testing.T) {
	for _, address := range []string{":0", "0.0.0.0:0", "[::]:0", "8080", ""} {
		if err := Serve(context.Background(), nil, nil, address, io.Discard); !strings.Contains(fmt.Sprint(err), "loopback only") {
			t.Errorf("%q: got %v", address, err)
		}
	}
}

func TestABrowserThatFallsBehindGetsTheLatestEvents(t *testing.T) {
	f := newFeed()
	for step := range 3 * kept {
		f.add(event{Progress: order.Progress{Step: step}})
	}
	for seen, first := range map[int]int{0: 2 * kept, 3*kept - 1: 3*kept - 1} {
		if unseen, _, _ := f.after(seen); unseen[0].Step != first || len(unseen) != 3*kept-first {
			t.Errorf("after %d: %d events from %d", seen, len(unseen), unseen[0].Step)
		}
	}
}
