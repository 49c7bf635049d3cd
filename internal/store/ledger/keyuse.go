package ledger

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// A store cannot list its partitions, nor a blob store its containers, and nothing shows
// which keys the processes have. So each process records where it seals with which key.
// That tells an operator where to look, and whether an old key is still being used.

const keysOwner = "~keys"

// KeyUseEvery is how often a process that goes on sealing in a place says so.
const KeyUseEvery = time.Minute

// Where is a kind of place that holds sealed data. The values are stored.
type Where string

// The kinds of place. Their names are an owner's, a queue's, a container's and that of a
// database of the user's own.
const (
	InRows     Where = "rows"
	InQueue    Where = "queue"
	InBlobs    Where = "blobs"
	InDatabase Where = "database"
	// AllOfDatabase says when a resealing of a whole database began.
	AllOfDatabase Where = "resealed"
)

// KeyUse says when a key last sealed in a place, give or take KeyUseEvery.
type KeyUse struct {
	Key   string    `json:"key"`
	Where Where     `json:"where"`
	Name  string    `json:"name"`
	At    time.Time `json:"at"`
}

// NoteKeyUse records that this process is sealing in a place. The work itself does not
// depend on the record, so it does not wait out an outage for it.
func NoteKeyUse(ctx context.Context, b *storage.Backend, where Where, name string) {
	if !b.Keys.IsSealing() || !b.HasStore() {
		return
	}
	if where != InBlobs && names.IsTemporary(name) {
		name = "" // there is no end to their names, and they clear up after themselves
	}
	use, now := KeyUse{Key: b.Keys.Current(), Where: where, Name: name}, time.Now()
	if last, isKnown := b.KeyUses.Load(use); isKnown && now.Sub(last.(time.Time)) < KeyUseEvery {
		return
	}
	b.KeyUses.Store(use, now)
	use.At = now.UTC()
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 2*time.Second)
	defer cancel()
	if _, err := b.Store.Write(ctx, KeysShard(b).partition, []persistence.Op{use.save()}); err != nil {
		b.Logger.Warn("the use of a key could not be recorded, and will be in a minute", "key", use.Key, "error", err)
	}
}

// NoteResealed records that all which a database held at a time is now under the first key.
func NoteResealed(ctx context.Context, b *storage.Backend, database string, began time.Time) error {
	_, err := KeysShard(b).Write(ctx, KeyUse{Key: b.Keys.Current(), Where: AllOfDatabase, Name: database, At: began.UTC()}.save())
	return err
}

const keyUseRow = "use"

func (u KeyUse) save() persistence.Op {
	payload, _ := json.Marshal(u) // strings and a time from the clock cannot fail
	op := Record{Key: Key(keyUseRow, u.Key, string(u.Where), Escape(u.Name)), Payload: payload}.Overwrite()
	op.Volatile = true
	return op
}

// KeysShard holds what is stored about keys. None of it is sealed.
func KeysShard(b *storage.Backend) Shard { return shard(b, keysOwner, 0) }

// KeyUses returns all that NoteKeyUse has recorded.
func KeyUses(ctx context.Context, b *storage.Backend) ([]KeyUse, error) {
	if !b.HasStore() {
		return nil, nil
	}
	return DecodeAll[KeyUse](ctx, []Shard{KeysShard(b)}, keyUseRow)
}
