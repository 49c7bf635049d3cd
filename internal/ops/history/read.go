package history

import (
	"context"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// DefaultLimit stands in for a limit of zero.
const DefaultLimit = 500

// IsUsed reports whether any service has ever kept history on this back end.
func IsUsed(ctx context.Context, b *storage.Backend) (bool, error) {
	if !b.HasStore() {
		return false, nil
	}
	settings, err := ledger.All(b, owner)[0].Load(ctx, settingsKey())
	return settings.Exists(), err
}

// Conversation returns the latest runs of a conversation in all services, oldest
// first.
func Conversation(ctx context.Context, b *storage.Backend, correlationID string, limit int) ([]Record, error) {
	return Page(ctx, b, correlationID, "", limit)
}

// Page is Conversation for the runs before the one with the given ID.
func Page(ctx context.Context, b *storage.Backend, correlationID, before string, limit int) ([]Record, error) {
	from, to := ledger.Under(conversationPrefix(correlationID))
	if before != "" {
		if !ledger.IsPart(before) {
			return nil, nil
		}
		from = ledger.After(from + before)
	}
	rows, err := latest(ctx, []ledger.Shard{shardOf(b, correlationID)}, from, to, limit)
	if err != nil {
		return nil, err
	}
	slices.Reverse(rows)
	return decode(rows)
}

// Instance returns the latest runs for a key of a saga, whichever conversation
// they were part of, oldest first. The instance is the key as ledger.Escape
// writes it.
func Instance(ctx context.Context, b *storage.Backend, service, saga, instance string, limit int) ([]Record, error) {
	if !ledger.IsPart(instance) {
		return nil, nil
	}
	from, to := ledger.Under(instancePrefix(service, saga, instance))
	rows, err := latest(ctx, ledger.All(b, owner), from, to, limit)
	if err != nil {
		return nil, err
	}
	err = storage.SideBySide(ctx, b.Parallel, len(rows), func(ctx context.Context, i int) (err error) {
		rows[i].Record, err = rows[i].Shard.Tolerant().Load(ctx, string(rows[i].Payload))
		return err
	})
	if err != nil {
		return nil, err
	}
	slices.Reverse(rows)
	return decode(slices.DeleteFunc(rows, func(r ledger.Listed) bool { return !r.Exists() }))
}

// Query selects among a service's runs. Zero fields select all.
type Query struct {
	// Since is the earliest start.
	Since time.Time
	// Before is the ID of a record, for the page that follows it.
	Before string
	Limit  int
}

// Recent returns a service's latest runs, newest first, in a request for each partition.
// They come without bodies, data, sends and logs, which [Load] has.
func Recent(ctx context.Context, b *storage.Backend, service string, q Query) ([]Record, error) {
	prefix, to := ledger.Under(servicePrefix(service))
	from := prefix
	if q.Before != "" {
		if !ledger.IsPart(q.Before) {
			return nil, nil
		}
		from = ledger.After(prefix + q.Before)
	}
	if !q.Since.IsZero() {
		to = prefix + countdown(q.Since) + "."
	}
	rows, err := latest(ctx, ledger.All(b, owner), from, to, q.Limit)
	if err != nil {
		return nil, err
	}
	return decode(rows)
}

// Load returns one run, or nil.
func Load(ctx context.Context, b *storage.Backend, correlationID, id string) (*Record, error) {
	if !b.HasStore() || !ledger.IsPart(id) {
		return nil, nil
	}
	stored, err := shardOf(b, correlationID).Tolerant().Load(ctx, ledger.Key(conversationPrefix(correlationID), id))
	if err != nil || !stored.Exists() {
		return nil, err
	}
	r, err := recordIn(stored)
	return &r, err
}

// latest returns the first rows of a range, whose keys count time down.
func latest(ctx context.Context, shards []ledger.Shard, from, to string, limit int) ([]ledger.Listed, error) {
	if !shards[0].HasStore() || from >= to {
		return nil, nil
	}
	if limit <= 0 {
		limit = DefaultLimit
	}
	return ledger.First(ctx, ledger.Tolerant(shards), from, to, limit)
}

func decode(rows []ledger.Listed) (_ []Record, err error) {
	records := make([]Record, len(rows))
	for i, r := range rows {
		if records[i], err = recordIn(r.Record); err != nil {
			return nil, err
		}
	}
	return records, nil
}
