package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/envelope"
	"github.com/sagabus/sagabus/internal/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Format is the version of every row's header and payload.
const Format = 1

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
}

// Record is a row: one line of JSON header, then the payload.
type Record struct {
	Header
	Key     string
	Payload []byte
	// Version is empty while the row does not exist.
	Version persistence.Version
}

func decode(row persistence.Row) (Record, error) {
	header, payload, _ := bytes.Cut(row.Value, []byte("\n"))
	r := Record{Key: row.Key, Payload: payload, Version: row.Version}
	err := envelope.Unmarshal(header, &r.Header)
	if err != nil {
		r.Format = envelope.FormatOf(header, "v")
	}
	if r.Format > Format {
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
func (r Record) IsEmpty() bool { return len(r.Payload) == 0 && r.Blob == "" }

// IsLocked reports whether someone holds the row now.
func (r Record) IsLocked() bool { return r.Holder != "" && time.Now().UnixMilli() < r.Until }

// Unlocked returns the record without its lock.
func (r Record) Unlocked() Record {
	r.Holder, r.Until = "", 0
	return r
}

// Decode reads a JSON payload.
func (r Record) Decode(into any) error {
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
	r.Format = Format
	header, _ := envelope.Marshal(&r.Header) // strings and numbers cannot fail
	return persistence.Op{Action: persistence.Put, Key: r.Key, Value: slices.Concat(header, []byte("\n"), r.Payload)}
}

// Delete returns the operation that removes the row if it is unchanged.
func (r Record) Delete() persistence.Op {
	return persistence.Op{Action: persistence.Delete, Key: r.Key, Version: r.Version}
}

// Fill sets a record's payload, by way of a new blob if it is over the limit.
func (s Shard) Fill(ctx context.Context, r *Record, payload []byte, limit int) error {
	if len(payload) <= limit {
		r.Payload, r.Blob = payload, ""
		return nil
	}
	r.Payload, r.Blob = nil, "rows/"+s.NewID()
	return s.Upload(ctx, r.Blob, payload)
}

// Fetch returns the record with its payload, wherever that is kept.
func (s Shard) Fetch(ctx context.Context, r Record) (Record, error) {
	var err error
	if r.Blob != "" {
		r.Payload, err = s.Download(ctx, r.Blob, 0)
	}
	return r, err
}
