package speed

import (
	"flag"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/test/internal/workload"
	"github.com/sagabus/sagabus/test/testserver/azurite"
	"github.com/sagabus/sagabus/test/testserver/rabbitmq"
	"github.com/sagabus/sagabus/test/testserver/redis"
)

var scale = flag.Float64("scale", 1, "multiplies the number of messages and sagas")

func scaled(n int) int { return max(int(float64(n)**scale), 1) }

// opener opens an empty back end.
type opener func() *backend.Backend

// target is a back end, with sizes that keep it busy for some seconds.
type target struct {
	name             string
	messages, orders int
	start            func(tb testing.TB) opener
}

var (
	onSQLite = target{"sqlite", 50_000, 5000, func(tb testing.TB) opener {
		return func() *backend.Backend { return workload.Open(tb, workload.SQLite(tb)) }
	}}
	onRedis = target{"redis", 50_000, 5000, func(tb testing.TB) opener {
		url := redis.Start(tb, "--appendfsync", "everysec").URL
		return func() *backend.Backend { return workload.Open(tb, url) }
	}}
	onRabbitMQ = target{"rabbitmq", 30_000, 3000, func(tb testing.TB) opener {
		url := rabbitmq.Start(tb).URL
		return func() *backend.Backend { return workload.Open(tb, url, backend.WithStore(workload.SQLite(tb))) }
	}}
	// Azurite slows down as a queue grows.
	onAzurite = target{"azurite", 900, 150, func(tb testing.TB) opener {
		url := azurite.Start(tb).URL
		return func() *backend.Backend { return workload.Open(tb, url) }
	}}
	everywhere = []target{onSQLite, onPostgres, onRedis, onRabbitMQ, onAzurite}
)

// each runs a benchmark on targets. One iteration is a whole workload with its
// preparation, so its time means nothing and is not reported.
func each(b *testing.B, targets []target, run func(b *testing.B, t target, be *backend.Backend)) {
	for _, t := range targets {
		b.Run(t.name, func(b *testing.B) {
			open := t.start(b)
			repeat(b, func() { run(b, t, open()) })
		})
	}
}

// repeat reports the metrics of the last iteration.
func repeat(b *testing.B, run func()) {
	for b.Loop() {
		run()
	}
	b.ReportMetric(0, "ns/op")
}
