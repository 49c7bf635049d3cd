package limits

import (
	"context"
	"encoding/json"
	"errors"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// rows are those of one allowance, all in one shard.
type rows struct {
	shard     ledger.Shard
	allowance Allowance
}

func rowsOf(b *storage.Backend, service string, a Allowance) rows {
	return rows{ledger.For(b, service, string(a)), a}
}

func (r rows) stateKey() string { return ledger.Key(ledger.LimitState, string(r.allowance)) }

// summaryKey is a row beside each line, so that lines are found without reading idle keys.
func (r rows) summaryKey() string { return ledger.Key(ledger.LimitLine, string(r.allowance)) }

func (r rows) lineRange() (from, to string) {
	return ledger.Under(ledger.LimitWaiting, string(r.allowance))
}

func decodeState(record ledger.Record) (*state, error) {
	s := &state{Holders: map[string]holder{}, Calls: map[string]call{}}
	if !record.Exists() {
		return s, nil
	}
	return s, record.Decode(s)
}

type summary struct {
	Length int     `json:"length"`
	Oldest instant `json:"oldest"`
}

func (s *state) summary() summary {
	if s.Line == nil {
		return summary{}
	}
	return summary{Length: max(s.Line.Length, 1), Oldest: s.Line.Oldest}
}

// encode returns the record that holds a state, and the operations that store it. There
// are none if nothing has changed. was is the summary of the state as it was read.
func (r rows) encode(record ledger.Record, s *state, was summary, now instant) (_ ledger.Record, ops []persistence.Op) {
	oldExpiry := s.ExpiresAt
	if s.isEmpty() {
		if s.ExpiresAt = 0; record.Exists() {
			ops = append(ops, record.Delete())
		}
		record = ledger.Record{Key: record.Key}
	} else {
		ops = r.refile(&record, s, now)
		payload, _ := json.Marshal(s) // strings and numbers cannot fail
		if string(payload) != string(record.Payload) || len(ops) > 0 {
			record.Payload = payload
			ops = slices.Insert(ops, 0, record.Save())
		}
	}
	// One that is due may be in housekeeping's hands.
	if oldExpiry > now && oldExpiry != s.ExpiresAt {
		ops = append(ops, ledger.Record{Key: r.expiry(oldExpiry, ledger.Expiry{}).Key}.Delete())
	}
	switch row, is := (ledger.Record{Key: r.summaryKey()}), s.summary(); {
	case is == was:
	case s.Line == nil:
		ops = append(ops, row.Delete())
	default:
		row.Payload, _ = json.Marshal(is) // numbers cannot fail
		ops = append(ops, row.Overwrite())
	}
	return record, ops
}

// refile gives the row a new expiry if it needs one. With a line the row has no guard and
// so stays, and the expiry has housekeeping call [Gate.Remind].
func (r rows) refile(record *ledger.Record, s *state, now instant) []persistence.Op {
	spare := min(time.Minute, r.shard.Retention/4)
	switch isGuarded := record.Guard != ""; {
	case s.Line != nil && (isGuarded || now >= s.ExpiresAt):
		s.ExpiresAt, record.Guard = now.add(spare), ""
		return []persistence.Op{r.expiry(s.ExpiresAt, ledger.Expiry{Outbox: record.Key})}
	case s.Line == nil && (!isGuarded || s.neededUntil() > s.ExpiresAt):
		s.ExpiresAt = s.neededUntil().add(spare)
		record.Guard = ledger.Stamp(s.ExpiresAt.time())
		return []persistence.Op{r.expiry(s.ExpiresAt, ledger.Expiry{Guarded: map[string]string{record.Key: record.Guard}})}
	}
	return nil
}

func (r rows) expiry(at instant, e ledger.Expiry) persistence.Op {
	return r.shard.ExpireAs(envelope.Derive(r.stateKey()), at.time(), e)
}

// write returns the state row's new version. A conflict is about that row: any other
// that is already as it should be is passed over.
func (r rows) write(ctx context.Context, ops []persistence.Op) (persistence.Version, error) {
	for len(ops) > 0 {
		versions, err := r.shard.Write(ctx, ops...)
		conflict, isConflict := errors.AsType[*persistence.ConflictError](err)
		switch {
		case isConflict && ops[conflict.Index].Key != r.stateKey():
			ops = slices.Delete(ops, conflict.Index, conflict.Index+1)
		case err == nil && ops[0].Key == r.stateKey():
			return versions[0], nil
		default:
			return "", err
		}
	}
	return "", nil
}
