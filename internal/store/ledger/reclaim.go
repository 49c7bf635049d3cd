package ledger

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"slices"
	"strings"
	"sync"

	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/transport"
)

// reclaim looks into an upload whose note has outlived its doubt period. By now
// the service has drained its queue well past the time when the message was due,
// and would have deleted the note on seeing it. So the blob is unused, unless its
// row names it, or a broker or an older build put its message in the poison queue.
// If it is unused, the expiry becomes one that deletes it.
func (s Shard) reclaim(ctx context.Context, p Purge, poison func() (poisonQueue, error), expiry *Record, e *Expiry) error {
	u, err := loadNote(ctx, s.Backend, s.Owner, e.Upload)
	if err != nil || u.note.Expiry != expiry.Key {
		return err
	}
	isStored, err := s.rowsName(ctx, u.note.Rows, e.Upload)
	if err != nil {
		return err
	}
	if isStored {
		return s.Remove(ctx, u.record.Key)
	}
	poisoned, err := poison()
	switch {
	case err != nil:
		return err
	case slices.ContainsFunc(poisoned.seen, func(d transport.Delivery) bool { return bytes.Contains(d.Body, []byte(e.Upload)) }):
		return s.Remove(ctx, u.record.Key)
	case poisoned.hasMore && !strings.HasPrefix(e.Upload, rowFolder):
		u.note.Expiry = "" // the purge deletes this one
		return u.postpone(ctx, p.Cutoff)
	}
	// The note's version keeps out a sender that has just reused the blob.
	*e = Expiry{Blobs: []string{e.Upload}}
	expiry.Payload, _ = json.Marshal(e) // strings cannot fail
	versions, err := s.Write(ctx, expiry.Save(), u.record.Delete())
	if err == nil {
		expiry.Version = versions[0]
	}
	return err
}

func (s Shard) rowsName(ctx context.Context, rows RowRange, blob string) (found bool, err error) {
	if rows == (RowRange{}) {
		return false, nil
	}
	for record, err := range Scan(ctx, []Shard{shard(s.Backend, s.Owner, rows.Shard%maxShards)}, rows.From, rows.To, PageSize) {
		if err != nil || record.Blob == blob || bytes.Contains(record.Payload, []byte(blob)) {
			return err == nil, err
		}
	}
	return false, nil
}

// poisonQueue is what can be seen of a poison queue without taking its messages.
type poisonQueue struct {
	seen    []transport.Delivery
	hasMore bool
}

// peekOnce returns a function that looks at the queue when it is first called.
func peekOnce(ctx context.Context, b *storage.Backend, queue string) func() (poisonQueue, error) {
	const deepest = 1000
	return sync.OnceValues(func() (q poisonQueue, err error) {
		if queue == "" {
			return poisonQueue{hasMore: true}, nil
		}
		counts, err := b.Transport.Count(ctx, b.Queue(queue))
		if peeker, peeks := b.Transport.(transport.Peeker); err == nil && peeks && counts.Total > 0 {
			q.seen, err = peeker.Peek(ctx, b.Queue(queue), deepest)
		}
		if errors.Is(err, transport.ErrQueueNotFound) {
			return poisonQueue{}, nil
		}
		q.hasMore = len(q.seen) < counts.Total || len(q.seen) == deepest
		return q, err
	})
}
