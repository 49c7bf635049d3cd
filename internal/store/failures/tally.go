package failures

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// Tally counts the records of one cause, so that 100,000 of them are read as one row.
type Tally struct {
	Count int `json:"count"`
	// Since is when the cause last went from no message to one.
	Since time.Time `json:"since"`
	// Latest is the latest failure, whose message may have left since.
	Latest Record `json:"latest"`
}

// tallyChange is what one write does to a tally.
type tallyChange struct {
	key string
	Tally
}

func (w *write) count(r *Record, n int) {
	if r == nil {
		return
	}
	i := slices.IndexFunc(w.tallies, func(t tallyChange) bool { return t.key == r.tallyKey() })
	if i < 0 {
		i, w.tallies = len(w.tallies), append(w.tallies, tallyChange{key: r.tallyKey()})
	}
	latest := *r
	latest.Wire = nil
	w.tallies[i].add(Tally{Count: n, Since: r.Since, Latest: latest})
}

func (t *Tally) add(more Tally) {
	if t.Count += more.Count; t.Since.IsZero() || more.Since.Before(t.Since) {
		t.Since = more.Since
	}
	if !more.Latest.FailedAt.Before(t.Latest.FailedAt) {
		t.Latest = more.Latest
	}
}

func (c tallyChange) ops(ctx context.Context, s ledger.Shard) ([]persistence.Op, error) {
	var t Tally
	row, err := s.Load(ctx, c.key)
	if err == nil && row.Exists() {
		err = row.Decode(&t)
	}
	switch t.add(c.Tally); {
	case err != nil || t.Count <= 0 && !row.Exists():
		return nil, err
	case t.Count <= 0:
		return []persistence.Op{row.Delete()}, nil
	}
	row.Payload, _ = envelope.Encode(t) // strings, numbers and the clock's times cannot fail
	return []persistence.Op{row.Save()}, nil
}

// MaxTallies bounds what one look reads. It takes errors that differ in more than
// their ids and numbers to reach it.
const MaxTallies = 1000

// Tallies returns the causes of a service or, given "", of all. One that is encrypted
// with a key that is missing here has no count.
func Tallies(ctx context.Context, b *storage.Backend, state State, service string) ([]Tally, error) {
	if !b.HasStore() {
		return nil, nil
	}
	from, to := ledger.Under(ledger.Failure, tallyRows, string(state))
	if service != "" {
		from, to = ledger.Under(ledger.Failure, tallyRows, string(state), service)
	}
	rows, err := shard(b).Tolerant().List(ctx, from, to, MaxTallies)
	tallies := make([]Tally, len(rows))
	for i, row := range rows {
		if parts := ledger.Parts(row.Key); row.Unreadable != nil {
			tallies[i].Latest = Record{State: state, Service: parts[3], CauseKey: parts[4], Cause: parts[4], Error: envelope.Encrypted}
		} else if err := row.Decode(&tallies[i]); err != nil {
			return nil, err
		}
	}
	return tallies, err
}
