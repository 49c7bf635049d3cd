package catalog

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// IsUnread reports whether a service's queue has never had a reader that said so. With
// no store, nobody can say.
func IsUnread(ctx context.Context, b *storage.Backend, service string) (bool, error) {
	if !b.HasStore() || names.IsTemporary(service) || names.IsPoison(service) {
		return false, nil
	}
	lastRead, err := Shard(b).Load(ctx, ledger.Key(ledger.Reader, service))
	return err == nil && !lastRead.Exists(), err
}

// NoteRead is for a reader that is no service, and so never calls [Renew]. It reads the
// queue all the same if the store fails.
func NoteRead(ctx context.Context, b *storage.Backend, queue string) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	if isUnread, _ := IsUnread(ctx, b, queue); isUnread {
		now, _ := json.Marshal(time.Now().UTC()) // a time from the clock cannot fail
		_, _ = Shard(b).Write(ctx, ledger.Record{Key: ledger.Key(ledger.Reader, queue), Payload: now}.Overwrite())
	}
}
