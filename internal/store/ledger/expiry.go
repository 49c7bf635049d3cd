package ledger

import (
	"context"
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/persistence"
)

// Expiry lists what to delete at some time. It is written together with the
// rows it names and sorts by that time, so housekeeping reads only what is due.
type Expiry struct {
	// Rows never change, and go in one write with the expiry itself.
	Rows []string `json:"rows,omitempty"`
	// Guarded maps rows to guards. Each goes if it still has that guard.
	Guarded map[string]string `json:"guarded,omitempty"`
	// Under has the leading parts of keys. All rows whose keys start so go.
	Under []string `json:"under,omitempty"`
	// Elsewhere are rows in the owner's other shards.
	Elsewhere []Ref    `json:"elsewhere,omitempty"`
	Blobs     []string `json:"blobs,omitempty"`
	// Upload is a blob whose note should have been deleted long before this time.
	Upload string `json:"upload,omitempty"`
	// Outbox is a handled mark whose sends no queued message will repeat. If
	// the expiry is still there when due, they may never have left. It can also
	// name a session's log, whose notice may never have left.
	Outbox string `json:"outbox,omitempty"`
	// WasDue is the first time of an expiry that has been put off.
	WasDue time.Time `json:"wasDue,omitzero"`
}

// Ref names a row of an owner.
type Ref struct {
	Subject string `json:"subject"`
	Key     string `json:"key"`
}

// Expire returns the operation that files an expiry.
func (s Shard) Expire(at time.Time, e Expiry) persistence.Op { return s.ExpireAs(s.NewID(), at, e) }

// ExpireAs is Expire with a name. It replaces an expiry of the same name and time.
func (s Shard) ExpireAs(name string, at time.Time, e Expiry) persistence.Op {
	payload, _ := json.Marshal(e) // strings cannot fail
	return Record{Key: Key(expiryRow, Stamp(at), name), Payload: payload}.Overwrite()
}

// Retain files an expiry for the end of the retention period.
func (s Shard) Retain(e Expiry) persistence.Op { return s.Expire(time.Now().Add(s.Retention), e) }

func dueRange(cutoff time.Time) (from, to string) {
	from, _ = Under(expiryRow)
	return from, Key(expiryRow, Stamp(cutoff))
}

// HasDue reports whether anything expired before the cutoff.
func (s Shard) HasDue(ctx context.Context, cutoff time.Time) (bool, error) {
	from, to := dueRange(cutoff)
	due, err := s.List(ctx, from, to, 1)
	return len(due) > 0, err
}
