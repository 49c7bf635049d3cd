package speed

import (
	"crypto/rand"
	"testing"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/test/internal/workload"
)

// BenchmarkEncryptedOrders runs BenchmarkOrders on the embedded file with and without a
// key, in the order ABBA, so that a machine that speeds up or slows down favours neither.
// To run any other benchmark with encryption, set SAGABUS_KEYS.
func BenchmarkEncryptedOrders(b *testing.B) {
	b.Setenv("SAGABUS_KEYS", "")
	key := backend.Key{ID: "benchmark", Secret: make([]byte, 32)}
	_, _ = rand.Read(key.Secret) // it never fails
	rate := func(opts ...backend.Option) float64 {
		return workload.Orders(b, workload.Open(b, workload.SQLite(b), opts...), scaled(onSQLite.orders)).Rate()
	}
	repeat(b, func() {
		plain, sealed := rate(), rate(backend.WithKeys(key))
		sealed += rate(backend.WithKeys(key))
		plain += rate()
		b.ReportMetric(plain/2, "clear-orders/s")
		b.ReportMetric(sealed/2, "encrypted-orders/s")
		b.ReportMetric(100*(1-sealed/plain), "%cost")
	})
}
