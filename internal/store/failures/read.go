package failures

import (
	"context"
	"slices"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// These look-ups pass over a record that is encrypted with a key that is missing here.

// OfMessage returns up to limit records of the messages with an id.
func OfMessage(ctx context.Context, b *storage.Backend, messageID string, limit int) (found []Record, err error) {
	prefix := recordKey(digest(messageID))
	rows, err := first(ctx, b, prefix+".", prefix+"0", limit)
	for _, row := range rows {
		if row.Unreadable != nil {
			continue
		}
		r, err := decode(row.Record)
		if err != nil {
			return nil, err
		}
		found = append(found, *r)
	}
	return found, err
}

// OfConversation returns up to limit records with a correlation id.
func OfConversation(ctx context.Context, b *storage.Backend, correlationID string, limit int) ([]Record, error) {
	return indexed(ctx, b, ledger.Key(ledger.Failure, conversationRows, digest(correlationID)), limit)
}

// OfSaga returns up to limit records of a saga's key, in any run. An empty service
// or name stands for any.
func OfSaga(ctx context.Context, b *storage.Backend, s Saga, limit int) ([]Record, error) {
	if s.isValid() {
		return indexed(ctx, b, s.prefix(), limit)
	}
	found, err := indexed(ctx, b, ledger.Key(ledger.Failure, sagaRows, s.Instance), limit)
	return slices.DeleteFunc(found, func(r Record) bool { return !r.Concerns(s) }), err
}

// Concerns reports whether the message is for the saga, or was caused by it.
func (r Record) Concerns(s Saga) bool {
	return slices.ContainsFunc(r.Sagas, func(own Saga) bool { return own.Is(s) })
}

// OfCause returns up to limit records of a tally: those whose attempt is next or,
// of poison messages, the latest.
func OfCause(ctx context.Context, b *storage.Backend, t Tally, limit int) ([]Record, error) {
	return indexed(ctx, b, t.Latest.causePrefix(), limit)
}

// CountPoisoned returns how many poison messages of some services have a record. It needs no key.
func CountPoisoned(ctx context.Context, b *storage.Backend, services ...string) (count int, err error) {
	if !b.HasStore() {
		return 0, nil
	}
	for _, service := range services {
		from, to := ledger.Under(ledger.Failure, causeRows, string(Poisoned), service)
		for _, err := range ledger.Scan(ctx, []ledger.Shard{shard(b)}, from, to, 10*ledger.PageSize) {
			if err != nil {
				return 0, err
			}
			count++
		}
	}
	return count, nil
}

// Troubled returns a test for whether a saga may have records. It is exact while few
// sagas have any, which saves a listing of sagas a request for each.
func Troubled(ctx context.Context, b *storage.Backend) (mayHave func(Saga) bool, err error) {
	const most = 1000
	from, to := ledger.Under(ledger.Failure, sagaRows)
	rows, err := first(ctx, b, from, to, most)
	prefixes := map[string]bool{}
	for _, row := range rows {
		parts := ledger.Parts(row.Key)
		prefixes[ledger.Key(parts[:len(parts)-1]...)] = true
	}
	return func(s Saga) bool { return prefixes[s.prefix()] || len(rows) == most }, err
}

func first(ctx context.Context, b *storage.Backend, from, to string, limit int) ([]ledger.Listed, error) {
	if !b.HasStore() {
		return nil, nil
	}
	return ledger.First(ctx, []ledger.Shard{shard(b).Tolerant()}, from, to, limit)
}

// indexed returns the records that the first index rows under a prefix name.
func indexed(ctx context.Context, b *storage.Backend, prefix string, limit int) ([]Record, error) {
	from, to := ledger.Under(prefix)
	rows, err := first(ctx, b, from, to, limit)
	if err != nil || len(rows) == 0 {
		return nil, err
	}
	records := make([]*Record, len(rows))
	err = storage.SideBySide(ctx, b.Parallel, len(rows), func(ctx context.Context, i int) error {
		parts := ledger.Parts(rows[i].Key)
		row, err := shard(b).Tolerant().Load(ctx, recordKey(parts[len(parts)-1]))
		if err == nil && row.Unreadable == nil {
			records[i], err = decode(row)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	var found []Record
	isFound := map[string]bool{}
	for _, r := range records {
		// A record may have gone since the listing, and may concern two sagas with one key.
		if r != nil && !isFound[r.ID] {
			isFound[r.ID], found = true, append(found, *r)
		}
	}
	return found, nil
}
