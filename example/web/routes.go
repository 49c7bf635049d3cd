package web

import (
	"cmp"
	"crypto/rand"
	"embed"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/dashboard"
	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/shipping"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/handlers"
)

//go:embed assets
var embedded embed.FS

const (
	maxForm = 4 << 10
	// payWithin is short, so that a visitor can watch the timeout fire.
	payWithin = 8 * time.Second
)

// prices are in cents. The saga refuses the free lunch, which gives the dashboard
// a poison message to show.
var prices = map[string]int{"a teapot": 2400, "a compass": 3200, "a piano": 890000, "a free lunch": 0}

func routes(b *backend.Backend, db *shopdb.DB, c *handlers.HandlersContainer, events *feed) http.Handler {
	assets, _ := fs.Sub(embedded, "assets") // the name is valid
	mux := http.NewServeMux()
	mux.Handle("/", http.FileServerFS(assets))
	mux.Handle("POST /orders", place(db))
	mux.Handle("GET /orders", list(db, orderservice.NewReader(b)))
	mux.Handle("GET /events", events)
	mux.Handle("GET /ready", handlers.Health(c))
	mux.Handle("/dashboard/", dashboard.New(b))
	return localOnly(http.NewCrossOriginProtection().Handler(mux))
}

// localOnly keeps out a page of another site whose name has been pointed at loopback.
func localOnly(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if !isLoopback((&url.URL{Host: r.Host}).Hostname()) {
			http.Error(w, "Open the shop as localhost or 127.0.0.1.", http.StatusForbidden)
			return
		}
		w.Header().Set("Content-Security-Policy", "default-src 'self'; frame-ancestors 'none'")
		next.ServeHTTP(w, r)
	})
}

var orderID = regexp.MustCompile(`^[a-z0-9-]{8,40}$`)

// place answers with the order's id as soon as its row has committed. The page chooses
// the id, so that a form which is sent twice places one order.
func place(db *shopdb.DB) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		r.Body = http.MaxBytesReader(w, r.Body, maxForm)
		if err := r.ParseForm(); err != nil {
			http.Error(w, "The order cannot be read. Keep it under 4 KiB.", http.StatusBadRequest)
			return
		}
		o := order.Place{
			OrderID: cmp.Or(r.PostForm.Get("id"), strings.ToLower(rand.Text()[:8])), PayWithin: payWithin,
			Item: r.PostForm.Get("item"), Card: r.PostForm.Get("card"), Address: strings.TrimSpace(r.PostForm.Get("address")),
		}
		if !orderID.MatchString(o.OrderID) {
			http.Error(w, "An order's id has 8 to 40 small letters, digits and hyphens.", http.StatusBadRequest)
			return
		}
		if strings.EqualFold(o.Address, shipping.Nowhere) {
			o.Address = shipping.Nowhere
		}
		var isSold bool
		if o.Cents, isSold = prices[o.Item]; !isSold || o.Card == "" || o.Address == "" {
			http.Error(w, "Choose an item and a card, and give an address.", http.StatusBadRequest)
			return
		}
		if err := db.Place(r.Context(), o); err != nil {
			http.Error(w, "The order may not have been placed: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "text/plain; charset=utf-8")
		w.WriteHeader(http.StatusAccepted)
		fmt.Fprint(w, o.OrderID)
	}
}
