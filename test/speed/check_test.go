package speed

import (
	"fmt"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// BenchmarkCheck checks 100,000 and then 1,000,000 running sagas, each with a timeout in
// the queue. The peaks of memory should be the same for both.
func BenchmarkCheck(b *testing.B) {
	each(b, []target{onSQLite, onPostgres}, func(b *testing.B, _ target, be *backend.Backend) {
		c, live := counter{timeouts: 1}, 0
		for _, size := range []int{scaled(100_000), scaled(1_000_000)} {
			for live < size {
				n := min(size-live, 50_000)
				workload.Fill(b, be, counters, n, func(i int) workload.Message { return workload.Message{Number: live + i} })
				workload.Work(b, c.container(be, 256, saga.Optimistic()), n)
				live += n
			}
			var result workload.Result
			heap, resident := peaks(b, func() {
				result = workload.Timed(size, func() {
					report, err := c.container(be, 1).Check(b.Context())
					workload.Must(b, err)
					workload.Expect(b, "findings", len(report.Findings), 0)
					workload.Expect(b, "checked sagas", report.Checked["running sagas"], size)
					workload.Expect(b, "checked messages", report.Checked["queued messages"], size)
				})
			})
			b.ReportMetric(result.Rate(), fmt.Sprintf("sagas/s@%d", size))
			b.ReportMetric(heap, fmt.Sprintf("peak-heap-MB@%d", size))
			b.ReportMetric(resident, fmt.Sprintf("peak-RSS-MB@%d", size))
		}
	})
}
