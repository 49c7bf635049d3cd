package formats

import (
	"fmt"
	"strings"
	"testing"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func TestARowOfANewerFormatIsLeftAloneAndItsMessageWaits(t *testing.T) {
	r := open(t, "sqlite")
	shard, key, value := ledger.For(r.Storage(), "orders", "42"), "s:order:42", "{\"until\":\"later\",\"v\":3}\nanything"
	_, err := shard.Write(r.Context(), persistence.Op{Key: key, Value: []byte(value)})
	r.Must(err)

	_, err = saga.NewReader[order](r.Backend(), "orders", "order").Get(r.Context(), "42")
	r.Contains(err.Error(), "format 3", "upgrade Sagabus")
	shop := orders(r)
	r.Start(shop)
	r.Send(Place{Key: "42"}, "orders")
	r.Eventually("two tries", func() bool { return strings.Count(r.Log.String(), "upgrade Sagabus") >= 2 })
	r.Stop(shop)
	rig.Equal(r, "failures, waiting and poison", []int{int(shop.Stats().Failures), r.Depth("orders"), r.Depth("orders-poison")}, []int{0, 1, 0})
	row, err := r.Storage().Store.Get(r.Context(), r.Storage().Partition(fmt.Sprintf("orders:%x", shard.Number)), key)
	r.Must(err)
	rig.Equal(r, "the row", string(row.Value), value)
}
