// Package relay keeps sends in a table of the user's own database, and moves them to
// the bus once their transaction has committed.
//
// table.go writes the rows, batch.go sends some and settles them, pass.go walks the
// table under a lease, and relay.go decides when. No lock is held while sending, and
// the lease only saves duplicates: two relays at once lose nothing and keep the order.
package relay

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"slices"
	"sync/atomic"
	"time"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/send/outbox"
	"github.com/sagabus/sagabus/internal/store/bodies"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// never is the due time of a row that the back end has refused.
const never int64 = math.MaxInt64

// Table is one process's view of the rows of one bus.
type Table struct {
	DB      *userdb.DB
	Backend *storage.Backend
	// Bus tells these rows from those of other buses in the same database.
	Bus string

	// writer tells this process's rows from those of others.
	writer int64
	// awaited counts the rows that this process wrote and has not seen leave, and
	// lastAdded is when it last wrote one, in Unix nanoseconds.
	awaited, lastAdded atomic.Int64
	added              chan struct{}
}

// NewTable returns the rows of a bus.
func NewTable(db *userdb.DB, b *storage.Backend, bus string) *Table {
	return &Table{DB: db, Backend: b, Bus: bus, writer: numberOf(b.NewID()), added: make(chan struct{}, 1)}
}

func numberOf(text string) int64 {
	sum := sha256.Sum256([]byte(text))
	return int64(binary.BigEndian.Uint64(sum[:]) >> 1)
}

// sessionNumber is stored. Two sessions with the same one would only share their order.
func (t *Table) sessionNumber(key string) int64 { return numberOf(t.Bus + "\n" + key) }

// Check reports a send that this back end would refuse for want of a store or blobs.
func (t *Table) Check(s collect.Send) error {
	b := t.Backend
	if !b.HasStore() && (s.Kind == collect.ToTopic || s.Envelope.Session != "") {
		return b.NeedStore()
	}
	if missing, isMissing := b.Blobs.(storage.NoBlobs); isMissing && s.Foreign == nil && bodies.PackSmall(b, s.Envelope) == nil {
		return fmt.Errorf("sending %s to %s: %w", s.Envelope.Type, s.To, missing.Err)
	}
	return nil
}

const insertRow = "INSERT INTO {outbox} (created_at, writer, size, bus, destination, message_type, parts, record, session) VALUES (?, ?, ?, ?, ?, ?, ?, ?, "

// Add writes a send in a transaction. That is one statement, except on MySQL for a
// session or a record of over a MiB.
func (t *Table) Add(ctx context.Context, tx userdb.Conn, s collect.Send) error {
	if IsOrdered(s) {
		return t.add(ctx, tx, s, s.Envelope.Session)
	}
	return t.add(ctx, tx, s, "")
}

// AddOrdered writes those of a handler's sends that join a session. A deferral goes ahead
// of them in each session, since they may carry its token. Repeating it does nothing.
func (t *Table) AddOrdered(ctx context.Context, tx userdb.Conn, sends []collect.Send) error {
	deferral := slices.IndexFunc(sends, func(s collect.Send) bool { return s.Kind == collect.Defer })
	hasDeferral := map[string]bool{}
	for _, s := range sends {
		if !IsOrdered(s) {
			continue
		}
		if session := s.Envelope.Session; deferral >= 0 && !hasDeferral[session] {
			hasDeferral[session] = true
			if err := t.add(ctx, tx, sends[deferral], session); err != nil {
				return err
			}
		}
		if err := t.Add(ctx, tx, s); err != nil {
			return err
		}
	}
	return nil
}

// add writes a row that keeps its place among those of a session, or of none for "".
func (t *Table) add(ctx context.Context, tx userdb.Conn, s collect.Send, sessionKey string) error {
	record, err := t.Encode(&outbox.Record{Sends: []collect.Send{s}}, t.Bus)
	if err != nil {
		return err
	}
	tx, now := t.DB.On(tx), time.Now()
	var messageType, owner string
	var parts *string
	if s.Envelope != nil {
		messageType = s.Envelope.Type
	}
	if len(record) > t.DB.LongestValue {
		owner = t.Backend.NewID()
		parts = &owner
	}
	first, err := t.DB.Split(ctx, tx, owner, record)
	if _, isTooLarge := errors.AsType[*userdb.TooLargeError](err); isTooLarge {
		return storage.Refuse(fmt.Errorf("%w: %w", collect.ErrTooLarge, err))
	}
	statement, args := insertRow+"NULL)", []any{now.UnixMicro(), t.writer, len(record), t.Bus, s.To, messageType, parts, first}
	if sessionKey != "" {
		session := t.sessionNumber(sessionKey)
		statement, args = insertRow+t.DB.MarkSession+")", append(args, session)
		if err == nil && t.DB.LockSession != "" {
			_, err = tx.Exec(ctx, t.DB.LockSession, session, now.UnixMicro())
		}
	}
	if err == nil {
		_, err = tx.Exec(ctx, statement, args...)
	}
	if err != nil {
		return fmt.Errorf("writing to the outbox: %w", err)
	}
	t.awaited.Add(1)
	t.lastAdded.Store(now.UnixNano())
	select {
	case t.added <- struct{}{}:
	default:
	}
	return nil
}

// IsOrdered reports whether a send joins a session.
func IsOrdered(s collect.Send) bool {
	return (s.Kind == collect.ToService || s.Kind == collect.ToTopic) && s.Envelope.Session != ""
}

// sealedAs keeps a sealed record from being moved to another kind of place.
const sealedAs = "outbox"

// Encode returns a record as the user's database stores it. The place is the bus for
// a row of the outbox, whose id may change, and the id for a mark.
func (t *Table) Encode(r *outbox.Record, place string) ([]byte, error) {
	encoded, err := r.Encode()
	return t.Backend.Keys.Seal(encoded, sealedAs, place), err
}

// Decode reads what Encode returned.
func (t *Table) Decode(stored []byte, place string) (*outbox.Record, error) {
	encoded, err := t.Backend.Keys.Open(stored, sealedAs, place)
	if err != nil {
		return nil, fmt.Errorf("opening a record in the outbox's tables: %w", err)
	}
	r, err := outbox.Decode(encoded)
	if err != nil {
		return nil, storage.Refuse(fmt.Errorf("a record in the outbox's tables is damaged, or needs a newer build: %w", err))
	}
	return r, nil
}
