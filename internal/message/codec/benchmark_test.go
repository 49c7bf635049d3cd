package codec

import (
	"encoding/json"
	"testing"
	"time"
)

// BenchmarkStep compares a saga step's reading and writing with that of encoding/json alone.
func BenchmarkStep(b *testing.B) {
	type order struct {
		ID, Customer  string
		Paid, Shipped bool
		PlacedAt      time.Time
		Lines         []Identity
	}
	stored, _ := Encode(order{ID: "42", Customer: "Gärtner", PlacedAt: time.Now(), Lines: []Identity{{"a"}, {"b"}}})
	b.Run("unchecked", func(b *testing.B) {
		for b.Loop() {
			var o order
			_ = json.Unmarshal(stored, &o)
			_, _ = marshal(&o)
		}
	})
	b.Run("checked", func(b *testing.B) {
		for b.Loop() {
			edit, _ := Open(stored, new(order))
			_, _ = edit.Encode()
		}
	})
}
