package memory_test

import (
	"errors"
	"testing"
	"testing/synctest"
	"time"

	"go.uber.org/goleak"

	"github.com/sagabus/sagabus/claimcheck"
	"github.com/sagabus/sagabus/claimcheck/claimchecktest"
	"github.com/sagabus/sagabus/internal/driver/memory"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/persistence/persistencetest"
	"github.com/sagabus/sagabus/transport"
	"github.com/sagabus/sagabus/transport/transporttest"
)

var (
	_ transport.Lister  = (*memory.Transport)(nil)
	_ transport.Peeker  = (*memory.Transport)(nil)
	_ claimcheck.Lister = (*memory.Blobs)(nil)
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func TestConformance(t *testing.T) {
	queues, store, blobs := memory.NewTransport(), memory.NewStore(), memory.NewBlobs()
	transporttest.Run(t, func(*testing.T) transport.Transport { return queues },
		transporttest.Options{ShortestLease: 200 * time.Millisecond})
	persistencetest.Run(t, func(*testing.T) persistence.Store { return store })
	claimchecktest.Run(t, func(*testing.T) claimcheck.Store { return blobs })
}

func TestMessagesArriveInOrderExactlyWhenDue(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		const day = 24 * time.Hour
		queues, start := memory.NewTransport(), time.Now()
		r, err := queues.Listen(t.Context(), "work", transport.ListenOptions{Lease: 30 * day})
		if err != nil {
			t.Fatal(err)
		}
		time.AfterFunc(day, func() {
			if err := queues.Send(t.Context(), []transport.Message{
				{Queue: "work", Body: []byte("c"), Delay: day},
				{Queue: "work", Body: []byte("a")},
				{Queue: "work", Body: []byte("b")},
			}); err != nil {
				t.Error(err)
			}
		})
		for _, want := range []struct {
			body string
			at   time.Duration
		}{{"a", day}, {"b", day}, {"c", 2 * day}, {"a", 31 * day}} {
			got, err := r.Receive(t.Context(), 1, 100*day)
			if err != nil || len(got) != 1 || string(got[0].Body) != want.body || time.Since(start) != want.at {
				t.Fatalf("got %v, %v after %v; want %+v", got, err, time.Since(start), want)
			}
		}
	})
}

func TestLimitsAreEnforced(t *testing.T) {
	queues := memory.NewTransport()
	queues.Limit = transport.Limits{MaxBytes: 2, MaxDelay: time.Hour}
	outcomes, _ := errors.AsType[transport.BatchError](queues.Send(t.Context(), []transport.Message{
		{Queue: "work", Body: []byte("abc")},
		{Queue: "work", Delay: time.Hour + 1},
		{Queue: "work", Body: []byte("ab"), Delay: time.Hour},
	}))
	if len(outcomes.Unwrap()) != 2 || outcomes[2] != nil {
		t.Errorf("got %v", []error(outcomes))
	}
}

func TestOnlyValidWritesAreListed(t *testing.T) {
	store, part := memory.NewStore(), persistence.Partition{Table: "sagas", Name: "0"}
	for _, ops := range [][]persistence.Op{
		{{Key: "a/b"}},
		{{Key: "a"}, {Key: "a"}},
		{{Key: "a", Value: make([]byte, persistence.MaxValueBytes+1)}},
	} {
		if _, err := store.Write(t.Context(), part, ops); err == nil {
			t.Errorf("the write of %q was accepted", ops[0].Key)
		}
	}
	if _, err := store.Write(t.Context(), part, []persistence.Op{{Key: "z"}, {Key: "y"}}); err != nil {
		t.Fatal(err)
	}
	if all := store.All(); len(all) != 2 || all[0].Partition != part || all[0].Key != "y" {
		t.Errorf("got %+v", all)
	}
}
