package failures

import (
	"log/slog"
	"testing"

	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

func TestAnUnreadableRecordCostsNoOtherItsChange(t *testing.T) {
	keys, err := seal.NewRing([]seal.Key{{ID: "other", Secret: []byte("0123456789abcdefghijklmnopqrstuv")}}, false)
	if err != nil {
		t.Fatal(err)
	}
	for name, value := range map[string]string{
		"damaged": "{\"v\":1}\n{",
		"newer":   "{\"v\":99}\n{}",
		"sealed":  "{\"v\":100}\n{\"v\":1}\n" + string(keys.Seal([]byte("{}"), "row")),
	} {
		b := storage.New()
		b.Store, b.Logger = memory.NewStore(), slog.New(slog.DiscardHandler)
		put := func(id string) Change {
			e := &envelope.Envelope{}
			e.ID = id
			return Put(New(b, Poisoned, "orders-poison", e, envelope.Failure{Service: "orders"}), false)
		}
		if _, err := b.Store.Write(t.Context(), b.Partition("~failures:0"), []persistence.Op{{Key: recordKey(put(name).id), Value: []byte(value)}}); err != nil {
			t.Fatal(err)
		}
		w := NewWriter(b)
		w.waiting = []*waiter{{Change: put("in the same write"), done: make(chan struct{})}}
		w.Write(t.Context(), put(name))
		w.Write(t.Context(), put("in the next write"))
		if count, err := CountPoisoned(t.Context(), b, "orders"); count != 2 || err != nil {
			t.Errorf("beside a %s record, %d of 2 were stored: %v", name, count, err)
		}
	}
}
