package history

import (
	"context"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"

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
		if !isPart(before) {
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
	if !isPart(instance) {
		return nil, nil
	}
	from, to := ledger.Under(instancePrefix(service, saga, instance))
	rows, err := latest(ctx, ledger.All(b, owner), from, to, limit)
	if err != nil {
		return nil, err
	}
	loads, ctx := errgroup.WithContext(ctx)
	loads.SetLimit(16)
	for i, index := range rows {
		loads.Go(func() (err error) {
			rows[i].Record, err = index.Shard.Tolerant().Load(ctx, string(index.Payload))
			return err
		})
	}
	if err := loads.Wait(); err != nil {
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
		if !isPart(q.Before) {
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
	if !b.HasStore() || !isPart(id) {
		return nil, nil
	}
	stored, err := shardOf(b, correlationID).Tolerant().Load(ctx, ledger.Key(conversationPrefix(correlationID), id))
	if err != nil || !stored.Exists() {
		return nil, err
	}
	r, err := recordIn(stored)
	return &r, err
}

// isPart reports whether text from outside could be one part of a row key.
func isPart(text string) bool {
	return len(text) <= 110 && ledger.IsKey(text) && !strings.Contains(text, ":")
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
