package relay

import (
	"context"
	"encoding/json"
	"fmt"

	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// BusOf returns what tells a bus from others that share a database with it. That is an
// id in its store, which stays the same by whichever address a process reaches it.
// Only a bus with no store is known by its address.
func BusOf(ctx context.Context, b *storage.Backend) (string, error) {
	id := b.Address
	if b.HasStore() {
		shard := catalog.Shard(b.Patient())
		row, err := shard.Load(ctx, ledger.BusID)
		if err == nil && !row.Exists() {
			row.Payload, _ = json.Marshal(b.NewID()) // strings cannot fail
			row, _, err = shard.Claim(ctx, row)
		}
		if err == nil {
			err = row.Decode(&id)
		}
		if err != nil {
			return "", fmt.Errorf("reading the bus's id from its store, which outbox.WithBusName makes needless: %w", err)
		}
	}
	return fmt.Sprintf("bus-%012x", numberOf(b.Prefix+"\n"+id)>>15), nil
}
