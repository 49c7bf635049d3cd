// Package catalog tells operators' tools what a transport cannot: which services
// exist, where it has no list of queues, and which have a poison queue of
// another name. It also tells the processes of a service what the others handle.
package catalog

import (
	"context"
	"encoding/json"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// Service is an entry. Its names are without the environment's prefix.
type Service struct {
	Name        string `json:"name"`
	PoisonQueue string `json:"poisonQueue"`
}

// Shard returns the partition of the catalog, which also holds every service's schedules.
func Shard(b *storage.Backend) ledger.Shard { return ledger.All(b, ledger.ServicesOwner)[0] }

// Announce records a service, unless the transport's list of queues says it all.
// Nothing that the bus does depends on that, so a failure is only logged.
func Announce(ctx context.Context, b *storage.Backend, s Service) {
	_, lists := b.Transport.(transport.Lister)
	if !b.HasStore() || names.IsTemporary(s.Name) || names.IsPoison(s.Name) || lists && s.PoisonQueue == s.Name+names.PoisonSuffix {
		return
	}
	record, err := Shard(b).Load(ctx, ledger.Key(ledger.Service, s.Name)) // refuses a newer format
	if err == nil {
		record.Payload, _ = json.Marshal(s) // strings cannot fail
		_, err = Shard(b).Write(ctx, record.Overwrite())
	}
	if err != nil {
		b.Logger.Warn("the command line and the dashboard may not list this service", "error", err)
	}
}

// List returns the recorded services, sorted by name.
func List(ctx context.Context, b *storage.Backend) ([]Service, error) {
	if !b.HasStore() {
		return nil, nil
	}
	return ledger.DecodeAll[Service](ctx, []ledger.Shard{Shard(b)}, ledger.Service)
}
