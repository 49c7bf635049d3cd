package speed

import (
	"context"
	"fmt"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/handlers"
	"github.com/sagabus/sagabus/internal/message/seam"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/saga"
	"github.com/sagabus/sagabus/test/internal/intercept"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/test/testserver/azureguard"
	"github.com/sagabus/sagabus/transport"
)

type (
	// forkParts has the parent fork the parts from First up to End.
	forkParts  struct{ First, End int }
	plainPart  workload.Message
	askingPart workload.Message
	childPart  workload.Message
	partReply  struct{}
)

const forksPerStep = 10_000

var partKinds = []struct {
	name string
	part func(number int) any
}{
	{"plain", func(n int) any { return plainPart(workload.NewMessage(n)) }},
	{"replying", func(n int) any { return askingPart(workload.NewMessage(n)) }},
	{"children", func(n int) any { return childPart(workload.NewMessage(n)) }},
}

type forker struct {
	part   func(number int) any
	joined *atomic.Int64
}

func (f forker) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(forkParts) string { return "parent" }, func(_ context.Context, s *saga.Instance[int], m forkParts) error {
		for n := m.First; n < m.End; n++ {
			if err := s.Fork("all", f.part(n), "parts"); err != nil {
				return err
			}
		}
		return nil
	})
	saga.OnReply(d, func(context.Context, *saga.Instance[int], partReply) error { return nil })
	saga.OnJoin(d, "all", func(_ context.Context, s *saga.Instance[int], j saga.Joined) error {
		f.joined.Store(int64(j.Succeeded))
		s.Complete()
		return nil
	})
}

type oneStepChild struct{}

func (oneStepChild) Define(d *saga.Definition[int]) {
	saga.StartedBy(d, func(m childPart) string { return strconv.Itoa(m.Number) }, func(_ context.Context, s *saga.Instance[int], _ childPart) error {
		s.Complete()
		return nil
	})
}

// forkAndJoin forks n parts to one join, and returns the time from the first fork to the join's step.
func forkAndJoin(b *testing.B, be *backend.Backend, n int, part func(int) any) time.Duration {
	var joined atomic.Int64
	parent, parts := workload.Container(be, "parent"), workload.Container(be, "parts")
	saga.Register(parent, "parent", forker{part, &joined})
	saga.Register(parts, "child", oneStepChild{})
	handlers.RegisterFunc(parts, func(context.Context, *bus.Bus, plainPart) error { return nil })
	handlers.RegisterFunc(parts, func(_ context.Context, b *bus.Bus, _ askingPart) error { return b.Reply(partReply{}) })
	workload.Must(b, parent.Start(b.Context()))
	defer func() { workload.Must(b, parent.Stop(b.Context())) }()
	defer func() { workload.Must(b, parts.Stop(b.Context())) }()
	took := workload.Timed(n, func() {
		for first := 0; first < n; first += forksPerStep {
			workload.Must(b, parent.Invoke(b.Context(), forkParts{first, min(first+forksPerStep, n)}))
		}
		workload.Must(b, parts.Start(b.Context()))
		workload.Await(b, "the parts' reports", n, func() int { return int(parent.Stats().Handled) })
		workload.Await(b, "the join's step", 1, func() int { return int(joined.Load()) })
	}).Took
	workload.Expect(b, "parts that succeeded", int(joined.Load()), n)
	return took
}

// withOwnStore is a joint transport that is asked about an intercepted store.
type withOwnStore struct {
	transport.Transport
	store persistence.Store
}

func (t withOwnStore) Joins(persistence.Store) bool {
	return t.Transport.(transport.Joiner).Joins(t.store)
}

func (t withOwnStore) Commit(ctx context.Context, _ persistence.Store, j transport.Joint) ([]persistence.Version, error) {
	return t.Transport.(transport.Joiner).Commit(ctx, t.store, j)
}

// countingCalls returns a joint back end that counts the calls of its transport and its store.
func countingCalls(be *backend.Backend) (*backend.Backend, *atomic.Int64) {
	calls, drivers := new(atomic.Int64), *seam.Open(be)
	count := func(_ intercept.Call, do func() error) error {
		calls.Add(1)
		return do()
	}
	drivers.Transport = withOwnStore{intercept.Joiner(drivers.Transport, count), drivers.Store}
	drivers.Store, drivers.Process = intercept.Store(drivers.Store, count), new(storage.Process)
	return seam.Wrap[backend.Backend](&drivers), calls
}

// BenchmarkJoin shows that a part costs the same in a join of any size.
func BenchmarkJoin(b *testing.B) {
	for _, kind := range partKinds {
		for _, n := range []int{1000, 10_000, 100_000} {
			b.Run(fmt.Sprintf("%s/%d", kind.name, n), func(b *testing.B) {
				each(b, []target{onSQLite, onPostgres}, func(b *testing.B, _ target, be *backend.Backend) {
					be, calls := countingCalls(be)
					reportEach(b, "part", scaled(n), forkAndJoin(b, be, scaled(n), kind.part))
					b.ReportMetric(float64(calls.Load())/float64(scaled(n)), "calls/part")
				})
			})
		}
	}
}

// BenchmarkAzureJoin counts the requests of both services for each part. The few of their starts are included.
func BenchmarkAzureJoin(b *testing.B) {
	for _, kind := range partKinds {
		b.Run(kind.name, func(b *testing.B) {
			behindGuard(b, func(guard *azureguard.Guard, be *backend.Backend) {
				n := scaled(448)
				guard.TakeCounts()
				forkAndJoin(b, be, n, kind.part)
				reportRequests(b, guard.TakeCounts(), n, "part")
			})
		})
	}
}
