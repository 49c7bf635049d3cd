// Package sessions gives order to transports that keep none. A session's messages
// wait in a log in the store (log.go, append.go). The queue carries only notices, and
// one notice is responsible for a session until its log is empty (notice.go). Whoever
// receives that notice works through the log (drain.go), and leases each entry like a
// queue's message (entry.go).
package sessions

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// Log holds the waiting messages of one key of one service, oldest first. The lock of
// the whole log is that of its first row, the head, which older builds also take.
type Log struct {
	shard ledger.Shard
	id    string
}

// Open returns a session's log.
func Open(b *storage.Backend, service, session string) Log {
	id := ledger.Escape(session)
	return Log{shard: ledger.For(b, service, id), id: id}
}

// waiting is the payload of a log row.
type waiting struct {
	Appended time.Time `json:"appended"`
	// Count is the number of deliveries, and Due the time of the next attempt.
	Count int       `json:"count,omitempty"`
	Due   time.Time `json:"due,omitzero"`
	// Notice, in the head, is the id of the responsible notice. Others rely on that
	// notice while the head is locked, and otherwise up to NoticeUntil.
	Notice      string    `json:"notice,omitempty"`
	NoticeUntil time.Time `json:"noticeUntil,omitzero"`
	// Outbox holds the outbox record of each handler that has run and wants to send.
	Outbox  map[string]kept `json:"outbox,omitempty"`
	Message json.RawMessage `json:"message"`
}

// kept is an encoded outbox record, or the blob that holds it.
type kept struct {
	Record []byte `json:"record,omitempty"`
	Blob   string `json:"blob,omitempty"`
}

// row is a log row with its payload decoded.
type row struct {
	stored ledger.Record
	waiting
}

func decodeRow(stored ledger.Record) (row, error) {
	r := row{stored: stored}
	err := stored.Decode(&r.waiting)
	return r, err
}

// encoded returns the row with the changes made to its payload.
func (r row) encoded() ledger.Record {
	r.stored.Payload, _ = envelope.Marshal(&r.waiting) // Append has encoded the message before
	return r.stored
}

func (l Log) rowKey(position int64) string {
	return ledger.Key(ledger.SessionLog, l.id, ledger.Stamp(time.UnixMicro(position)))
}

// page returns the first rows, or those after a key.
func (l Log) page(ctx context.Context, after string, limit int) ([]ledger.Record, error) {
	from, to := ledger.Under(ledger.SessionLog, l.id)
	if after != "" {
		from = ledger.After(after)
	}
	return l.shard.List(ctx, from, to, limit)
}

// head returns the oldest row, or nil if the log is empty.
func (l Log) head(ctx context.Context) (*row, error) {
	page, err := l.page(ctx, "", 1)
	if err != nil || len(page) == 0 {
		return nil, err
	}
	head, err := decodeRow(page[0])
	return &head, err
}

// Erase deletes all that a temporary queue keeps in a shard, once the queue is gone:
// its sessions' messages, and all that its housekeeping would ever have deleted.
func Erase(ctx context.Context, shard ledger.Shard) error {
	from, to := ledger.Under(ledger.SessionLog)
	err := shard.Pages(ctx, from, to, func(page []ledger.Record) error {
		for _, stored := range page {
			r, _ := decodeRow(stored) // a damaged row goes too
			if e, err := envelope.Parse(r.Message); err == nil {
				blob, _ := bodies.BlobOf(e)
				shard.Discard(ctx, blob)
			}
			if err := shard.Remove(ctx, stored.Key); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	return shard.Purge(ctx, ledger.Purge{Cutoff: time.Now().AddDate(1000, 0, 0), PoisonQueue: shard.Owner + names.PoisonSuffix})
}
