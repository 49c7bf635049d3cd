package speed

import (
	"flag"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/run/housekeeping"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/rig"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
)

var idle = flag.Duration("idle", 0, "count the requests of a service that is idle for so long, in virtual time")

func behindGuard(b *testing.B, run func(*azureguard.Guard, *backend.Backend)) {
	guard := azureguard.Start(b)
	guard.SetQuirks(azureguard.Quirks{})
	repeat(b, func() { run(guard, workload.Open(b, guard.URL)) })
}

func reportRequests(b *testing.B, counts azureguard.Counts, n int, unit string) {
	b.ReportMetric(float64(counts.Total())/float64(n), "requests/"+unit)
	for kind, count := range counts {
		b.ReportMetric(float64(count)/float64(n), strings.ReplaceAll(string(kind), " ", "-")+"/"+unit)
	}
}

// BenchmarkAzureStep counts the requests of saga steps that each send a message:
// in all for those that start an instance, and by kind for the next ones. The
// few requests of the container's start are included.
func BenchmarkAzureStep(b *testing.B) {
	for _, mode := range []struct {
		name    string
		message func(int) workload.Message
		opts    []saga.Option
	}{
		{"locked", workload.NewMessage, nil},
		{"optimistic", workload.NewMessage, []saga.Option{saga.Optimistic()}},
		{"hot", func(int) workload.Message { return workload.NewMessage(0) }, nil},
	} {
		b.Run(mode.name, func(b *testing.B) {
			behindGuard(b, func(guard *azureguard.Guard, be *backend.Backend) {
				n := scaled(448)
				steps := func(sendTo string) azureguard.Counts {
					workload.Fill(b, be, sendTo, 1, workload.NewMessage) // creates the queue
					workload.Fill(b, be, counters, n, mode.message)
					guard.TakeCounts()
					workload.Work(b, counter{sendTo: sendTo}.container(be, workload.Workers, mode.opts...), n)
					counts := guard.TakeCounts()
					workload.Expect(b, "messages left", workload.Depth(b, be, counters), 0)
					workload.Expect(b, "messages sent", workload.Depth(b, be, sendTo)-1, n)
					return counts
				}
				b.ReportMetric(float64(steps("first").Total())/float64(n), "requests/first-step")
				reportRequests(b, steps("second"), n, "step")
			})
		})
	}
}

// BenchmarkAzureOrder counts the requests of whole orders: five messages and three locked steps.
func BenchmarkAzureOrder(b *testing.B) {
	behindGuard(b, func(guard *azureguard.Guard, be *backend.Backend) {
		shop, n := workload.StartShop(b, be), scaled(300)
		shop.Order(workload.Workers) // creates the queues and the table
		guard.TakeCounts()
		shop.Order(n)
		counts := guard.TakeCounts()
		shop.Stop()
		reportRequests(b, counts, n, "order")
	})
}

// BenchmarkAzureReply times the way of a reply that is sent from outside the process, some
// ten seconds after its question. It reports the slowest.
func BenchmarkAzureReply(b *testing.B) {
	guard := azureguard.Start(b)
	repeat(b, func() {
		// Under another URL, the sender cannot wake the saga's receiver.
		prefix := backend.WithPrefix(workload.Name())
		asker, answerer := workload.Open(b, guard.URL, prefix), workload.Open(b, guard.Azurite.URL, prefix)
		b.ReportMetric(1000*workload.SlowestReply(b, asker, answerer, scaled(10)).Seconds(), "ms/reply")
	})
}

// BenchmarkAzureHousekeeping counts the requests that purge finished orders,
// once their retention is over.
func BenchmarkAzureHousekeeping(b *testing.B) {
	behindGuard(b, func(guard *azureguard.Guard, be *backend.Backend) {
		n, drivers := scaled(300), seam.Open(be)
		workload.Orders(b, be, n)
		keeper := housekeeping.Housekeeper{Backend: drivers, Service: workload.OrderService}
		later := time.Now().Add(2 * drivers.Retention)
		guard.TakeCounts()
		keeper.RunOnce(b.Context(), later) // announces the purge
		keeper.RunOnce(b.Context(), later)
		reportRequests(b, guard.TakeCounts(), n, "saga")
		for _, shard := range ledger.All(drivers, workload.OrderService) {
			left, err := shard.List(b.Context(), "-", "~", 1)
			if workload.Must(b, err); len(left) > 0 {
				b.Fatalf("the purge left the row %s", left[0].Key)
			}
		}
	})
}

// BenchmarkAzureLatency shows how much of a cloud's latency concurrency hides.
func BenchmarkAzureLatency(b *testing.B) {
	for _, w := range []struct {
		name, unit string
		n          int
		run        func(testing.TB, *backend.Backend, int) workload.Result
	}{
		{"send", "msgs/s", onAzurite.messages, workload.Send},
		{"consume", "msgs/s", onAzurite.messages, workload.Consume},
		{"orders", "orders/s", onAzurite.orders, workload.Orders},
	} {
		for _, latency := range []time.Duration{0, 10 * time.Millisecond} {
			b.Run(fmt.Sprintf("%s/%s", w.name, latency), func(b *testing.B) {
				behindGuard(b, func(guard *azureguard.Guard, be *backend.Backend) {
					guard.SetLatency(latency)
					b.ReportMetric(w.run(b, be, scaled(w.n)).Rate(), w.unit)
				})
			})
		}
	}
}

// TestIdleRequests counts driver calls, each of which is a request on Azure
// Storage. It is a test because a benchmark cannot have virtual time.
func TestIdleRequests(t *testing.T) {
	if *idle == 0 {
		t.Skip("a measurement: ask for it with -idle 24h")
	}
	synctest.Test(t, func(t *testing.T) {
		var mu sync.Mutex
		calls := map[string]int{}
		r := rig.On(t, "memory")
		c := handlers.NewContainer(counters, handlers.WithBackend(r.Intercepted(func(c rig.Call, do func() error) error {
			mu.Lock()
			calls[c.Name]++
			calls["all"]++
			mu.Unlock()
			return do()
		})))
		saga.Register(c, "counter", counter{})
		r.Start(c)
		time.Sleep(*idle)
		r.Stop(c)
		if calls["receive"] == 0 {
			t.Fatal("the service never looked at its queue")
		}
		for _, name := range slices.Sorted(maps.Keys(calls)) {
			fmt.Printf("%-8s %8.1f an hour\n", name, float64(calls[name])/idle.Hours())
		}
	})
}
