package recurring

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/catalog"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
	"github.com/sagabus/sagabus/transport"
)

// row is a schedule's state as it was last read or written.
type row struct {
	state
	shard  ledger.Shard
	record ledger.Record
}

func rowKey(service, name string) string { return ledger.Key(ledger.Schedule, service, name) }

func load(ctx context.Context, b *storage.Backend, service, name string) (*row, error) {
	record, err := catalog.Shard(b).Load(ctx, rowKey(service, name))
	if err != nil {
		return nil, err
	}
	return decode(b, record)
}

func decode(b *storage.Backend, record ledger.Record) (*row, error) {
	r := &row{shard: catalog.Shard(b), record: record}
	if !record.Exists() {
		return r, nil
	}
	return r, record.Decode(&r.state)
}

func (r *row) encode() ledger.Record {
	r.record.Payload, _ = json.Marshal(r.state) // strings, numbers and the clock's times cannot fail
	return r.record
}

// save fails with a conflict if the row has changed.
func (r *row) save(ctx context.Context) error {
	versions, err := r.shard.Write(ctx, r.encode().Save())
	if err == nil {
		r.record.Version = versions[0]
	}
	return err
}

// saveWith is save together with messages, on a back end that is joint.
func (r *row) saveWith(ctx context.Context, messages []transport.Message) error {
	_, err := r.shard.WriteJointly(ctx, []persistence.Op{r.encode().Save()}, messages, nil)
	return err
}

// tickID is the same in every process, and readable enough to look a tick up by.
func tickID(service, name string, due time.Time) string {
	return service + ":" + name + ":" + due.UTC().Format(time.RFC3339)
}

// Arrive is for a tick that has reached its service. A sender that died may or may not
// have sent its tick, so another sends a second copy. Only one copy of a tick counts: the
// first to arrive, or else the latest to be sent. Arrive reports whether this is another.
func Arrive(ctx context.Context, b *storage.Backend, service string, e *envelope.Envelope) (isVoid bool, err error) {
	name, number, _ := strings.Cut(e.Tick, "/")
	name, nameErr := names.Schedule(name)
	n, err := strconv.Atoi(number)
	if errors.Join(nameErr, err) != nil {
		return false, storage.Refuse(fmt.Errorf(`the envelope's "sbtick" is %.80q: leave that attribute to Sagabus`, e.Tick))
	}
	for arrived := (validCopy{ID: e.ID, Copy: n}); ; {
		r, err := load(ctx, b, service, name)
		if err != nil {
			return false, err
		}
		if r.Sending == nil || r.Sending.validCopy != arrived {
			return r.isVoid(arrived), nil
		}
		r.Sending = nil
		if err := r.save(ctx); !storage.IsConflict(err) {
			return false, err
		}
	}
}
