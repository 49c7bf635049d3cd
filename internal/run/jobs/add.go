package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/send/dispatch"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

// uniqueKey is the hash of a uniqueness key, and the end of its window.
type uniqueKey struct {
	Key   string    `json:"key"`
	Until time.Time `json:"until"`
}

// claim says which job stands for the adds of a key that were made before Until.
// Judging by the time of the add lets a worker, however late, decide as the
// producer did.
type claim struct {
	Job   string    `json:"job"`
	Until time.Time `json:"until"`

	record ledger.Record
}

func (q Queue) loadClaim(ctx context.Context, key string) (c claim, err error) {
	if key == "" {
		return c, nil
	}
	if c.record, err = q.shard(key).Load(ctx, ledger.Key(ledger.Job, "u", key)); err == nil && c.record.Exists() {
		err = c.record.Decode(&c)
	}
	return c, err
}

func (c claim) save() persistence.Op {
	c.record.Payload, _ = json.Marshal(c) // its time was read from JSON or the clock
	c.record.Guard = c.Job
	return c.record.Save()
}

// Add adds a job, or finds the one that holds the key, and returns its id. An id
// beside an error is that of a job whose message is in the queue.
func (q Queue) Add(ctx context.Context, input []byte, key string, window time.Duration) (string, error) {
	id := q.NewID()
	var u uniqueKey
	if key != "" {
		if !q.HasStore() {
			return "", q.NeedStore()
		}
		u = uniqueKey{Key: envelope.Derive(key), Until: time.Now().Add(window).UTC()}
		c, err := q.loadClaim(ctx, u.Key)
		if err != nil {
			return "", err
		}
		if time.Now().Before(c.Until) {
			return c.Job, nil
		}
		// The claim and the job are written together, so they must share a shard.
		for q.shard(id).Number != q.shard(u.Key).Number {
			id = q.NewID()
		}
	}
	e, err := q.message(ctx, id, 0, collect.Raw{Type: MessageType, Body: input}, u)
	if err == nil {
		err = dispatch.To(ctx, q.Backend, q.Name, e)
	}
	if err != nil {
		return "", err
	}
	if !q.HasStore() {
		return id, nil
	}
	// The job runs whatever happens now, so the caller should get to know it.
	ctx, cancel := storage.CleanupContext(ctx)
	defer cancel()
	var s *State
	err = untilStored(id, func() (err error) {
		s, err = q.admit(ctx, messageInfo{id: id, added: e.Time, jobHeader: jobHeader{Unique: u}})
		return err
	})
	if err != nil {
		return id, fmt.Errorf("the job %s is in its queue, but has no status until a worker takes it: %w", id, err)
	}
	return s.ID, nil
}

// admit returns a job's row, which it writes if there is none. If the job's key
// is taken, it returns a state with nothing but the holder's id.
func (q Queue) admit(ctx context.Context, info messageInfo) (*State, error) {
	// The claim is read first: if it names this job, the row is sure to be seen.
	c, err := q.loadClaim(ctx, info.Unique.Key)
	if err != nil {
		return nil, err
	}
	s, err := q.load(ctx, info.id)
	if err != nil || s.exists() {
		return s, err
	}
	if c.record.Exists() && (c.Job == info.id || info.added.Before(c.Until)) {
		return &State{ID: c.Job}, nil
	}
	var ops []persistence.Op
	if info.Unique.Key != "" {
		// It outlasts the window, for the messages that lost to it and are still queued.
		c.Job, c.Until = info.id, info.Unique.Until
		forgetAt := time.Now().Add(max(time.Until(c.Until), 0)).Add(q.Retention)
		ops = append(ops, c.save(), q.shard(info.id).Expire(forgetAt, ledger.Expiry{Guarded: map[string]string{c.record.Key: c.Job}}))
	}
	s.Retries, s.Added, s.Unique = info.retries, info.added, info.Unique
	return s, q.move(ctx, s, Pending, Result{}, ops...)
}
