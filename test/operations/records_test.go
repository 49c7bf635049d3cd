package operations

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/ops/inspect"
	"github.com/sagabus/sagabus/internal/ops/repair"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/test/internal/oncall"
	"github.com/sagabus/sagabus/test/internal/rig"
)

func needVirtualTime(r *rig.Rig) {
	if r.Kind != "memory" {
		r.Skip("it needs virtual time")
	}
}

func touchesRecords(c rig.Call) bool {
	return slices.ContainsFunc(c.Ops, func(op persistence.Op) bool { return strings.HasPrefix(op.Key, "e:") })
}

func awaitRetrying(r *rig.Rig, counts ...int) (groups []inspect.Retries) {
	r.Helper()
	r.Eventually(fmt.Sprint("groups of ", counts), func() bool {
		var err error
		groups, err = inspect.New(r.Storage()).Retrying(r.Context(), inspect.Selector{}, 3)
		r.Must(err)
		return slices.EqualFunc(groups, counts, func(g inspect.Retries, count int) bool { return g.Count == count })
	})
	return groups
}

// counting returns an inspector, and the number of its calls of the drivers by name.
func counting(r *rig.Rig) (*inspect.Inspector, func(name string) int) {
	var calls rig.List[string]
	b := r.Intercepted(func(c rig.Call, do func() error) error {
		calls.Add(c.Name)
		return do()
	})
	return inspect.New(seam.Open(b), "orders", "payments"), func(name string) int {
		return inspect.CountWhere(calls.All(), func(other string) bool { return name == "" || other == name })
	}
}

var recordScenarios = []rig.Scenario{
	{Name: "retries are counted exactly over several processes, and leave nothing behind", Run: func(r *rig.Rig) {
		const n = 30
		var isDown atomic.Bool
		isDown.Store(true)
		for range 2 {
			c := r.Container("mail", handlers.WithBackend(r.Open()), handlers.WithMaxAttempts(1000))
			handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m note) error {
				if isDown.Load() {
					return bus.RetryAfter(2*time.Second, errors.New(m.Text))
				}
				return nil
			})
			r.Start(c)
		}
		for i := range n {
			r.Send(note{fmt.Sprintf("mail %d: HTTP %d", i, []int{503, 503, 401}[i%3])}, "mail")
		}
		g := awaitRetrying(r, n/3*2, n/3)[1]
		if !strings.HasSuffix(g.LastError, "HTTP 401") || g.Service != "mail" || g.Since.After(g.LastFailed) || g.Since.IsZero() {
			r.Errorf("got %+v", g)
		}
		isDown.Store(false)
		r.Eventually("no record", func() bool { return len(r.Rows("~failures")) == 0 })
	}},
	{Name: "many failures share their writes, and are read in a few requests", Run: func(r *rig.Rig) {
		needVirtualTime(r)
		n := 2000
		if os.Getenv("SAGABUS_TEST_FULL") != "" {
			n = 100_000
		}
		var writes atomic.Int64
		c := r.Container("mail", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if touchesRecords(c) {
				writes.Add(1)
				time.Sleep(5 * time.Millisecond)
			}
			return do()
		})))
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, note) error { return bus.RetryAfter(time.Hour, errors.New("HTTP 503")) })
		for range n {
			r.Send(note{}, "mail")
		}
		began := time.Now()
		r.Start(c)
		g := awaitRetrying(r, n)[0]
		rig.Equal(r, "since, and the next attempt", [2]int64{g.Since.Unix(), g.NextAttempt.Unix()}, [2]int64{began.Unix(), began.Add(time.Hour).Unix()})
		in, calls := counting(r)
		_, err := in.Retrying(r.Context(), inspect.Selector{}, 5)
		r.Must(err)
		r.Logf("%d failures took %d writes, and %d requests to read", n, writes.Load(), calls(""))
		if int(writes.Load()) > n/10 || calls("") > 10 {
			r.Error("that is too many")
		}
	}},
	{Name: "a healthy message costs no request, and a store that is down stops no retry", Run: func(r *rig.Rig) {
		needVirtualTime(r)
		var isDown atomic.Bool
		var storeCalls, attempts atomic.Int64
		c := r.Container("mail", handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			if c.Name == "get" || c.Name == "list" || c.Name == "write" {
				if storeCalls.Add(1); isDown.Load() {
					return rig.ErrInjected
				}
			}
			return do()
		})))
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m note) error {
			if attempts.Add(1); m.Text != "" {
				return errors.New(m.Text)
			}
			return nil
		})
		r.Start(c)
		time.Sleep(time.Second)
		before := storeCalls.Load()
		for range 50 {
			r.Send(note{}, "mail")
		}
		r.Eventually("50 messages", func() bool { return attempts.Load() == 50 && r.Depth("mail") == 0 })
		// The look whether the service is paused goes by the clock.
		if calls := storeCalls.Load() - before; calls > 1 {
			r.Errorf("healthy messages made %d calls of the store", calls)
		}
		isDown.Store(true)
		r.Send(note{"no"}, "mail")
		listed(r, inspect.New(r.Storage()), inspect.Selector{}, 1)
		rig.Equal(r, "warnings", strings.Count(r.Log.String(), "failures cannot be recorded"), 1)
	}},
	{Name: "records go when their messages have left unnoticed", Run: func(r *rig.Rig) {
		needVirtualTime(r)
		shop := oncall.StartWith(r)
		shop.Place("1", "declined")
		shop.Place("2", "busy")
		awaitRetrying(r, 1)
		time.Sleep(30 * time.Minute)
		in := inspect.New(r.Storage())
		rig.Equal(r, "stuck", keys(r, in, inspect.SagaQuery{OnlyStuck: true}), []string{"1", "2"})
		shop.Stop()
		r.Poison("payments", 1)
		r.Must(r.Storage().Transport.Delete(r.Context(), r.Storage().Queue("payments")))
		oncall.StartWith(r)
		time.Sleep(2 * time.Hour)
		rig.Equal(r, "rows", r.Rows("~failures"), nil)
	}},
	{Name: "a new failure is found without reading the older ones", Run: func(r *rig.Rig) {
		older := 10_000
		if r.Kind != "memory" {
			older = 150
		}
		fillWith(r, "payments", older, func(int) string { return "an old failure" })
		shop := oncall.StartWith(r)
		shop.Place("new", "declined"+strings.Repeat("!", 70<<10))
		shop.AwaitPoison(older + 1)
		in, calls := counting(r)
		bySaga := listed(r, in, inspect.Selector{SagaKey: "new", IsQuick: true}, 1)
		rig.Equal(r, "passed over", bySaga.Unrecorded, older)
		found, err := in.Find(r.Context(), bySaga.Messages[0].ID, 0, nil)
		r.Must(err)
		detail, err := in.Open(r.Context(), found.Poison[0])
		r.Must(err)
		r.Contains(string(detail.JSON), `"OrderID":"new"`)
		rig.Equal(r, "receives", calls("receive"), 0)

		if r.Kind == "memory" {
			newOperator(r).await("?view=failures", "10001 messages, 2 causes", "order new running")
		}
		r.Eventually("no blob but the failure's", func() bool {
			live, _ := r.Blobs()
			return len(live) == 1
		})
		done(r, 1)(repair.Delete(r.Context(), in, found.Poison, repair.Options{}))
		left, _ := r.Blobs()
		rig.Equal(r, "blobs and rows", [2]int{len(left), len(r.Rows("~failures"))}, [2]int{0, 0})
	}},
	{Name: "a key's part of a large conversation comes in pages", Run: func(r *rig.Rig) {
		needVirtualTime(r)
		const orders = 300
		oncall.Start(r)
		importer := r.Container("import", handlers.WithHistory())
		handlers.RegisterFunc(importer, func(_ context.Context, b *bus.Bus, _ note) (err error) {
			for i := range orders {
				err = errors.Join(err, b.Send(oncall.PlaceOrder{OrderID: fmt.Sprint(i), Card: "visa"}, "orders"))
			}
			return err
		})
		r.Start(importer)
		r.Send(note{}, "import", bus.WithID("file"))
		time.Sleep(time.Minute)
		in := inspect.New(r.Storage())
		pages := func(q inspect.TraceQuery) (types []string) {
			for {
				t, err := in.Trace(r.Context(), q)
				r.Must(err)
				for _, run := range slices.Backward(t.Runs) {
					types = append(types, run.Message.Type)
				}
				if q.Before = t.Older; q.Before == "" {
					return types
				}
			}
		}
		rig.Equal(r, "all runs", len(pages(inspect.TraceQuery{CorrelationID: "file"})), 1+5*orders)
		found, err := in.SagasByKey(r.Context(), "", "", "7")
		r.Must(err)
		rig.Equal(r, "the key's runs", pages(inspect.TraceQuery{Saga: &found[0], Limit: 2}),
			[]string{"shipping.OrderShipped", "shipping.ShipOrder", "payments.Charged", "payments.Charge", "orders.PlaceOrder"})
	}},
}
