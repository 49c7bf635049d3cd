package speed

import (
	"context"
	"math/rand/v2"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// growing fills a back end up to a size, and then measures a rate.
type growing func(size int) workload.Result

// BenchmarkGrowth compares the rate at 100,000 and at 1,000,000 of something.
// Two back ends take turns, so that changes in the machine's speed hit both alike.
// The peaks of memory are those of filling and reading the large one alone.
func BenchmarkGrowth(b *testing.B) {
	for _, of := range []struct {
		name  string
		start func(*testing.B, *backend.Backend) growing
	}{
		{"messages", growingQueue},
		{"sagas", func(b *testing.B, be *backend.Backend) growing { return growingSagas(b, be, counter{}) }},
		// Twenty to a saga fill much faster than one each.
		{"timeouts", func(b *testing.B, be *backend.Backend) growing { return growingSagas(b, be, counter{timeouts: 20}) }},
	} {
		b.Run(of.name, func(b *testing.B) {
			each(b, []target{onSQLite, onRedis}, func(b *testing.B, t target, be *backend.Backend) {
				large := of.start(b, be)
				reportPeaks(b, func() { large(scaled(1_000_000)) })
				small := of.start(b, t.start(b)())
				small(scaled(100_000))
				var smallRates, largeRates, losses [7]float64
				for i := range losses {
					largeRates[i], smallRates[i] = large(scaled(1_000_000)).Rate(), small(scaled(100_000)).Rate()
					losses[i] = 100 * (1 - largeRates[i]/smallRates[i])
				}
				b.ReportMetric(median(smallRates[:]), "small-msgs/s")
				b.ReportMetric(median(largeRates[:]), "large-msgs/s")
				b.ReportMetric(median(losses[:]), "%-lost")
				b.ReportMetric(slices.Min(losses[:]), "%-lost-least")
				b.ReportMetric(slices.Max(losses[:]), "%-lost-most")
			})
		})
	}
}

func median(values []float64) float64 { return slices.Sorted(slices.Values(values))[len(values)/2] }

// growingQueue measures consuming from a queue that stays about that long.
func growingQueue(b *testing.B, be *backend.Backend) growing {
	queued := 0
	return func(size int) workload.Result {
		n := scaled(40_000)
		workload.Fill(b, be, workload.Inbox, size+n-queued, workload.NewMessage)
		var handled atomic.Int64
		c := workload.Container(be, workload.Inbox)
		handlers.RegisterFunc(c, func(context.Context, *bus.Bus, workload.Message) error {
			handled.Add(1)
			return nil
		})
		took := workload.Work(b, c, n)
		queued = size + n - int(handled.Load())
		workload.Expect(b, "messages left", workload.Depth(b, be, workload.Inbox), queued)
		return workload.Result{Count: int(handled.Load()), Took: took}
	}
}

// growingSagas measures locked steps of instances that are picked at random.
// The size counts timeouts, if the saga sets any.
func growingSagas(b *testing.B, be *backend.Backend, c counter) growing {
	live, random := 0, rand.New(rand.NewPCG(1, 2))
	return func(size int) workload.Result {
		for wanted := max(size/max(c.timeouts, 1), 1); live < wanted; {
			// Locked steps, like those measured: optimistic ones pack the file's pages
			// so full that each first lock splits one.
			n := min(wanted-live, 50_000)
			workload.Fill(b, be, counters, n, func(i int) workload.Message { return workload.Message{Number: live + i} })
			workload.Work(b, c.container(be, max(512/(1+c.timeouts), workload.Workers)), n)
			live += n
		}
		n := scaled(20_000)
		picks := make(map[int]int)
		workload.Fill(b, be, counters, n, func(int) workload.Message {
			number := random.IntN(live)
			picks[number]++
			return workload.NewMessage(number)
		})
		took := workload.Work(b, c.container(be, workload.Workers), n)
		workload.Expect(b, "pending timeouts", workload.Depth(b, be, counters), live*c.timeouts)
		reader := saga.NewReader[int](be, counters, "counter")
		for number, steps := range picks {
			got, err := reader.Get(b.Context(), counterKey(workload.Message{Number: number}))
			if workload.Must(b, err); got.Data <= steps {
				b.Fatalf("saga %d has %d steps, after a start and %d more", number, got.Data, steps)
			}
		}
		return workload.Result{Count: n, Took: took}
	}
}
