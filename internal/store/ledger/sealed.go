package ledger

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/sagabus/sagabus/internal/message/seal"
	"github.com/sagabus/sagabus/persistence"
)

// Every row passes through here, so a payload is sealed unless its kind is listed as
// bookkeeping. The header stays readable, and the payload is bound to it.

// sealedLine goes before the header of a row whose payload is sealed. A build that knows
// no sealing takes it for the header of a newer format, and waits.
const sealedLine = `{"v":100}` + "\n"

// split returns the parts of a row's value. A row is sealed if either its first line or
// its payload says so, or one changed byte could make ciphertext pass for clear data.
func split(value []byte) (header, payload []byte, isSealed bool) {
	if rest := value[min(len(value), len(sealedLine)):]; bytes.HasPrefix(value, []byte(sealedLine)) || bytes.HasPrefix(rest, []byte(`{"v":`)) {
		header, payload, _ = bytes.Cut(rest, []byte("\n"))
		if bytes.HasPrefix(value, []byte(sealedLine)) || seal.IsSealed(payload) {
			return header, payload, true
		}
	}
	header, payload, _ = bytes.Cut(value, []byte("\n"))
	return header, payload, false
}

// bookkeeping has the starts of the keys whose rows hold only names, ids, times and
// counts. They stay clear, so that a process with no key can still publish and keep house.
var bookkeeping = []string{
	BusID, uploadNote, Cancellation, Duplicate, Housekeeping, Crash, Reader, SessionSeen, SessionTail, Subscription, Temporary, Service, Paused, expiryRow,
	Schedule,
	LimitState, LimitLine,
	Key(Job, "u"), Key(Job, "x"), Key(Job, "pending"), Key(Job, "completed"), Key(Job, "poisoned"),
	Key(History, "s"), Key(History, "u"), Key(History, "z"),
}

// needsSealing is also true for a row whose payload is in a blob, which binds that blob to it.
func (s Shard) needsSealing(key string, header, payload []byte) bool {
	if s.Owner == keysOwner || len(payload) == 0 && !bytes.Contains(header, []byte(`"blob":`)) {
		return false
	}
	return !slices.ContainsFunc(bookkeeping, func(start string) bool {
		rest, has := strings.CutPrefix(key, start)
		return has && (rest == "" || rest[0] == ':')
	})
}

// sealed returns operations as the store gets them.
func (s Shard) sealed(ctx context.Context, ops []persistence.Op) []persistence.Op {
	if !s.Keys.IsSealing() {
		return ops
	}
	ops, hasSealed := slices.Clone(ops), false
	for i, op := range ops {
		header, payload, _ := bytes.Cut(op.Value, []byte("\n"))
		if s.needsSealing(op.Key, header, payload) {
			payload = s.Keys.Seal(payload, "row", s.Owner, op.Key, string(header))
			ops[i].Value, hasSealed = slices.Concat([]byte(sealedLine), header, []byte("\n"), payload), true
		}
	}
	if hasSealed {
		NoteKeyUse(ctx, s.Backend, InRows, s.Owner)
	}
	return ops
}

// open decodes a stored row.
func (s Shard) open(row persistence.Row) (Record, error) {
	header, sealed, isSealed := split(row.Value)
	if !isSealed {
		return decode(row)
	}
	payload, openErr := s.Keys.OpenSealed(sealed, "row", s.Owner, row.Key, string(header))
	switch {
	case errors.Is(openErr, seal.ErrChanged) || !bytes.HasPrefix(row.Value, []byte(sealedLine)):
		payload, openErr = nil, Damaged(row.Key, seal.ErrChanged)
	case errors.Is(openErr, seal.ErrNoKey):
		openErr = fmt.Errorf("the stored row %s is %w", row.Key, openErr)
	}
	if openErr != nil && !s.isTolerant {
		return Record{}, openErr
	}
	row.Value = header
	r, err := decode(row)
	r.Payload, r.Unreadable = payload, openErr
	return r, err
}

// Tolerant returns a view for those who show or delete rows. It gives a row that does
// not open with its header and with Unreadable set, where any other view fails.
func (s Shard) Tolerant() Shard {
	s.isTolerant = true
	return s
}

// Tolerant is [Shard.Tolerant] for many shards.
func Tolerant(shards []Shard) []Shard {
	tolerant := make([]Shard, len(shards))
	for i, s := range shards {
		tolerant[i] = s.Tolerant()
	}
	return tolerant
}

// SealedRow is a row as a survey of keys sees it.
type SealedRow struct {
	Record
	// SealedWith is the id of the row's key, or "" if it is clear. IsData is false for bookkeeping.
	SealedWith string
	IsData     bool
}

// Survey returns a page of rows from a key on, whether or not they open.
func (s Shard) Survey(ctx context.Context, from string) ([]SealedRow, error) {
	const pastEveryKey = "~~"
	rows, err := s.list(ctx, from, pastEveryKey, PageSize)
	surveyed := make([]SealedRow, len(rows))
	for i, row := range rows {
		header, payload, _ := split(row.Value)
		r, err := s.Tolerant().open(row)
		if err != nil {
			r = Record{Key: row.Key, Unreadable: err}
		}
		id, _ := seal.KeyOf(payload) // opening has met the same error
		surveyed[i] = SealedRow{Record: r, SealedWith: id, IsData: s.needsSealing(row.Key, header, payload)}
	}
	return surveyed, err
}
