package main

import (
	"database/sql"
	"testing"

	"github.com/sagabus/sagabus/bustest"
	"github.com/sagabus/sagabus/example/demo"
	"github.com/sagabus/sagabus/example/order/orderservice"
	"github.com/sagabus/sagabus/example/payment/paymentservice"
	"github.com/sagabus/sagabus/example/shipping/shippingservice"
	"github.com/sagabus/sagabus/example/shopdb"
)

func TestTheLedgerMatchesTheProviderWhateverGoesWrong(t *testing.T) {
	for name, journey := range journeys {
		t.Run(name, func(t *testing.T) {
			bustest.Explore(t, func(w *bustest.World) {
				pool := demo.Must(sql.Open("sqlite", ":memory:"))
				pool.SetMaxOpenConns(1)
				db := demo.Must(shopdb.On(w.Context(), w.Backend(), pool))
				defer db.Close()
				shop := simulatedShop{w, paymentservice.NewProvider(), shippingservice.NewCarrier()}
				w.Start(orderservice.NewContainer(), paymentservice.NewContainerWithLedger(db.Outbox, shop.provider), shippingservice.NewContainerWith(shop.carrier))
				demo.Check(db.Place(w.Context(), journey.order))
				demo.Check(db.Place(w.Context(), journey.order))
				w.Advance(month)
				w.Settle()

				shop.checkBooks(journey.order)
				if booked, kept := demo.Must(db.Booked(w.Context(), teapot.OrderID)), shop.provider.Kept(teapot.OrderID); booked != kept {
					w.Errorf("the ledger has %d cents and the provider %d", booked, kept)
				}
			}, bustest.WithSchedules(8))
		})
	}
}
