package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// The versions of a row's header and payload.
const (
	Format = 1
	// FormatWithJoins is for the row of an unfinished run that is a parent or a child. A
	// build that knows no joins would drop them when it wrote the row.
	FormatWithJoins = 2
)

// ErrNewerFormat reports a row that a later release wrote.
var ErrNewerFormat = errors.New("a stored row has a newer format than this build reads: upgrade Sagabus")

// Header is the first line of a row.
type Header struct {
	Format int `json:"v"`
	// Token identifies the write that made the row, which is the proof of
	// that write after a lost response.
	Token string `json:"token,omitempty"`
	// Holder has the row locked until the given time in Unix milliseconds.
	Holder string `json:"holder,omitempty"`
	Until  int64  `json:"until,omitempty"`
	// Guard lets an expiry delete the row, for as long as it stays the same.
	Guard string `json:"guard,omitempty"`
	// Blob holds the payload, if that is too large for the row.
	Blob string `json:"blob,omitempty"`
	// HandedOn and Dues are those of the outbox record in the row. They outlive its sends.
	HandedOn bool          `json:"handedOn,omitempty"`
	Dues     envelope.Dues `json:"dues,omitzero"`
}

// Record is a row: one line of JSON header, then the payload.
type Record struct {
	Header
	Key     string
	Payload []byte
	// Version is empty while the row does not exist.
	Version persistence.Version
	// Unreadable says why a tolerant view of a shard gave no payload.
	Unreadable error
}

func decode(row persistence.Row) (Record, error) {
	header, payload, _ := bytes.Cut(row.Value, []byte("\n"))
	r := Record{Key: row.Key, Payload: payload, Version: row.Version}
	err := envelope.Unmarshal(header, &r.Header)
	if err != nil {
		r.Format = envelope.FormatOf(header, "v")
	}
	if r.Format > FormatWithJoins {
		return Record{}, fmt.Errorf("%w (row %s has format %d)", ErrNewerFormat, row.Key, r.Format)
	}
	if err != nil {
		return Record{}, Damaged(row.Key, err)
	}
	return r, nil
}

// Damaged reports a row that something else has changed.
func Damaged(key string, cause error) error {
	return storage.Refuse(fmt.Errorf("the stored row %s is damaged; restore or delete it: %w", key, cause))
}

// Exists reports whether the row was there when it was read.
func (r Record) Exists() bool { return r.Version != "" }

// IsEmpty reports whether the row holds nothing but perhaps a lock.
func (r Record) IsEmpty() bool { return len(r.Payload) == 0 && r.Blob == "" && r.Unreadable == nil }

// IsLocked reports whether someone holds the row now.
func (r Record) IsLocked() bool { return r.Holder != "" && time.Now().UnixMilli() < r.Until }

// Unlocked returns the record without its lock.
func (r Record) Unlocked() Record {
	r.Holder, r.Until = "", 0
	return r
}

// Decode reads a JSON payload.
func (r Record) Decode(into any) error {
	if r.Unreadable != nil {
		return r.Unreadable
	}
	if err := envelope.Unmarshal(r.Payload, into); err != nil {
		return Damaged(r.Key, err)
	}
	return nil
}

// Save returns the operation that writes the record if its row is unchanged.
func (r Record) Save() persistence.Op {
	op := r.Overwrite()
	if op.Action = persistence.Insert; r.Exists() {
		op.Action, op.Version = persistence.Update, r.Version
	}
	return op
}

// Overwrite returns the operation that writes the record whatever is there.
func (r Record) Overwrite() persistence.Op {
	r.Format = max(r.Format, Format)
	header, _ := envelope.Marshal(&r.Header) // strings and numbers cannot fail
	return persistence.Op{Action: persistence.Put, Key: r.Key, Value: slices.Concat(header, []byte("\n"), r.Payload)}
}

// Delete returns the operation that removes the row if it is unchanged.
func (r Record) Delete() persistence.Op {
	return persistence.Op{Action: persistence.Delete, Key: r.Key, Version: r.Version}
}

// rowFolder holds the payloads that are too large for their rows.
const rowFolder = "rows/"

// Fill sets a record's payload, by way of a new blob if it is over the limit. The
// row with the record's key must be the one to name that blob, or housekeeping
// takes it for unused. After the write, pass the blob to Keep or to Discard.
func (s Shard) Fill(ctx context.Context, r *Record, payload []byte, limit int) error {
	if len(payload) <= limit {
		r.Payload, r.Blob = payload, ""
		return nil
	}
	if r.Key == "" {
		return errors.New("a payload was moved to a blob before its row had a key")
	}
	blob := BlobName(s.Backend, rowFolder, envelope.Derive(r.Key))
	_, err := NewUpload(ctx, s.Backend, s.InRow(r.Key), blob, "", func() error { return s.Upload(ctx, blob, payload) })
	if err == nil {
		r.Payload, r.Blob = nil, blob
	}
	return err
}

// Fetch returns the record with its payload, wherever that is kept.
func (s Shard) Fetch(ctx context.Context, r Record) (Record, error) {
	var err error
	if r.Blob != "" {
		r.Payload, err = s.Download(ctx, r.Blob, 0)
	}
	return r, err
}
