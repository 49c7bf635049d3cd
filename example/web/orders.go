package web

import (
	"encoding/json"
	"errors"
	"net/http"

	"github.com/sagabus/sagabus/example/order"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/shopdb"
	"github.com/sagabus/sagabus/saga"
)

const shownOrders = 50

// storedOrder is an order's row, and what its saga says if that has started.
type storedOrder struct {
	shopdb.Order
	Stage                order.Stage
	Detail, Conversation string
	Steps                int
}

// list answers with the latest orders, so that the page has them after a restart.
func list(db *shopdb.DB, sagas *saga.Reader[orderservice.Order]) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		rows, err := db.Latest(r.Context(), shownOrders)
		orders := make([]storedOrder, len(rows))
		for i := 0; i < len(rows) && err == nil; i++ {
			var run saga.Snapshot[orderservice.Order]
			if run, err = sagas.Get(r.Context(), rows[i].ID); errors.Is(err, saga.ErrNotFound) {
				err = nil
			}
			orders[i] = storedOrder{Order: rows[i], Stage: run.Data.Stage, Detail: run.Data.Detail, Steps: run.Data.Steps, Conversation: run.CorrelationID}
		}
		if err != nil {
			http.Error(w, "The orders cannot be read: "+err.Error(), http.StatusServiceUnavailable)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		w.Header().Set("Cache-Control", "no-store")
		_ = json.NewEncoder(w).Encode(orders) // the browser has gone
	}
}
