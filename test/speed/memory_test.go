package speed

import (
	"context"
	"flag"
	"fmt"
	"os"
	"runtime/debug"
	"runtime/metrics"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/sendonly"
	"github.com/sagabus/sagabus/test/internal/workload"
)

const megabyte = 1e6

var budget = flag.Int64("budget", 100, "the memory budget for large messages, in MB")

// heapMB counts garbage that is not yet collected too.
func heapMB() float64 {
	sample := []metrics.Sample{{Name: "/memory/classes/heap/objects:bytes"}}
	metrics.Read(sample)
	return float64(sample[0].Value.Uint64()) / megabyte
}

// residentMB is zero on other systems than Linux.
func residentMB() float64 {
	var size, resident int
	text, _ := os.ReadFile("/proc/self/statm")
	_, _ = fmt.Sscan(string(text), &size, &resident)
	return float64(resident*os.Getpagesize()) / megabyte
}

func reportPeaks(b *testing.B, work func()) {
	heap, resident := peaks(b, work)
	b.ReportMetric(heap, "peak-heap-MB")
	b.ReportMetric(resident, "peak-RSS-MB")
}

// peaks samples this process's memory while the work runs.
func peaks(b *testing.B, work func()) (heap, resident float64) {
	debug.FreeOSMemory()
	ctx, cancel := context.WithCancel(b.Context())
	defer cancel()
	var sampler sync.WaitGroup
	sampler.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(10 * time.Millisecond) {
			heap, resident = max(heap, heapMB()), max(resident, residentMB())
		}
	})
	work()
	cancel()
	sampler.Wait()
	return heap, resident
}

func BenchmarkBacklog(b *testing.B) {
	each(b, []target{onSQLite, onRedis, onRabbitMQ}, func(b *testing.B, _ target, be *backend.Backend) {
		n := scaled(100_000)
		workload.Fill(b, be, workload.Inbox, n, workload.NewMessage)
		reportPeaks(b, func() { b.ReportMetric(workload.Drain(b, be, n).Rate(), "msgs/s") })
	})
}

// The handlers are slow, so that only the budget keeps them from all running
// at once.
func BenchmarkLargeMessages(b *testing.B) {
	const size = 50 * megabyte
	each(b, []target{onSQLite, onRedis, onAzurite}, func(b *testing.B, _ target, be *backend.Backend) {
		n, client := scaled(12), sendonly.New(be)
		for i := range n {
			workload.Must(b, client.Send(b.Context(), workload.Message{Number: i, Text: strings.Repeat("x", size-100)}, workload.Inbox))
		}
		var running atomic.Int64
		seen := make([]int64, n)
		tally := workload.NewTally(n)
		c := workload.Container(be, workload.Inbox, handlers.WithMemoryBudget(*budget*megabyte))
		handlers.RegisterFunc(c, func(_ context.Context, _ *bus.Bus, m workload.Message) error {
			seen[m.Number] = running.Add(1)
			defer running.Add(-1)
			time.Sleep(500 * time.Millisecond)
			if tally.Add(m); strings.Count(m.Text, "x") != size-100 {
				return fmt.Errorf("message %d is damaged", m.Number)
			}
			return nil
		})
		reportPeaks(b, func() { workload.Work(b, c, n) })
		tally.Check(b)
		workload.Expect(b, "messages left", workload.Depth(b, be, workload.Inbox), 0)
		b.ReportMetric(float64(slices.Max(seen)), "at-once")
		b.ReportMetric(float64(*budget), "budget-MB")
	})
}
