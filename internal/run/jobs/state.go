// Package jobs keeps the record of a work queue's jobs beside their messages.
//
// A job's message is always sent before its row is written, and carries all that
// the row needs. Whoever comes first, the producer or the worker, writes the row.
// So after a crash between the two the message drives recovery, and no row or
// uniqueness key ever stands for a job that has no message.
//
// The rows of a job share a shard and change in one write:
//
//	j:s:ID            the State
//	j:STATUS:TIME:ID  its place in a listing; a running job locks this row
//	j:u:HASH          the claim on a uniqueness key
//	j:x:ID:RETRIES    a stale copy in the poison queue; these rows are all in one shard
package jobs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
	"github.com/sagabus/sagabus/persistence"
)

var (
	// ErrNotFound reports an id with no row.
	ErrNotFound = errors.New("no such job: it was never added to this queue, was deleted, or completed too long ago")
	// ErrNotPoisoned reports a job that cannot be retried or deleted.
	ErrNotPoisoned = errors.New("only a poisoned job can be retried or deleted")
)

// Status is where a job stands.
type Status string

// Running is never stored: it is Pending under a lock, and so ends by itself
// when a worker dies.
const (
	Pending   Status = "pending"
	Running   Status = "running"
	Completed Status = "completed"
	Poisoned  Status = "poisoned"
)

// Queue is the jobs of one work queue.
type Queue struct {
	*storage.Backend
	Name string
	// KeepCompleted is how long a completed job stays.
	KeepCompleted time.Duration
}

// State is a job's row.
type State struct {
	ID     string `json:"id"`
	Status Status `json:"status"`
	// Retries counts the calls of Retry. A message with a lower count is stale.
	Retries int       `json:"round,omitempty"`
	Added   time.Time `json:"added"`
	// Since is when the job got its status.
	Since  time.Time `json:"since"`
	Unique uniqueKey `json:"unique,omitzero"`
	Result

	record ledger.Record
}

// Result is what only a finished job has. Until then its message holds the input.
type Result struct {
	Attempts int    `json:"attempts,omitempty"`
	Error    string `json:"error,omitempty"`
	// Type is that of a poisoned message, which a retry must not disguise.
	Type string `json:"type,omitempty"`
	// ContentType is that of an input from another program.
	ContentType string  `json:"contentType,omitempty"`
	Input       Content `json:"input,omitzero"`
	Output      Content `json:"output,omitzero"`
}

// Content is an input or an output, in the row or in a blob that goes with it.
type Content struct {
	Data []byte `json:"data,omitempty"`
	Blob string `json:"blob,omitempty"`
}

// maxInline lets an input and an output in base64 and an error fit a row.
const maxInline = 64 << 10

func (r Result) blobs() (names []string) {
	for _, p := range []Content{r.Input, r.Output} {
		if p.Blob != "" {
			names = append(names, p.Blob)
		}
	}
	return names
}

func (q Queue) store(ctx context.Context, id string, data []byte) (Content, error) {
	r := ledger.Record{Key: stateKey(id)}
	err := q.shard(id).Fill(ctx, &r, data, maxInline)
	return Content{Data: r.Payload, Blob: r.Blob}, err
}

func (q Queue) fetch(ctx context.Context, p *Content) (err error) {
	if p.Blob != "" {
		p.Data, err = q.Download(ctx, p.Blob, 0)
	}
	return err
}

func (q Queue) shard(subject string) ledger.Shard { return ledger.For(q.Backend, q.Name, subject) }

func stateKey(id string) string { return ledger.Key(ledger.Job, "s", id) }

func (s *State) listingKey() string {
	return ledger.Key(ledger.Job, string(s.Status), ledger.Stamp(s.Since), s.ID)
}

func (s *State) exists() bool { return s.record.Exists() }

func (q Queue) load(ctx context.Context, id string) (s *State, err error) {
	s = &State{ID: id}
	if s.record, err = q.shard(id).Load(ctx, stateKey(id)); err == nil && s.exists() {
		err = s.record.Decode(s)
	}
	return s, err
}

// find is load for a caller that asks about a job.
func (q Queue) find(ctx context.Context, id string) (*State, error) {
	if !q.HasStore() {
		return nil, q.NeedStore()
	}
	s, err := q.load(ctx, id)
	if err == nil && !s.exists() {
		err = fmt.Errorf("%s: %w", id, ErrNotFound)
	}
	return s, err
}

// move gives a job its next status, if its row is still as it was read.
func (q Queue) move(ctx context.Context, s *State, status Status, result Result, ops ...persistence.Op) error {
	shard, next := q.shard(s.ID), *s
	next.Status, next.Result, next.Since = status, result, time.Now().UTC()
	next.record.Payload, _ = json.Marshal(next) // its times were read from JSON or the clock
	// A row with no payload would be deleted by its unlock.
	listing := ledger.Record{Key: next.listingKey(), Payload: []byte("{}")}
	ops = append(append(ops, q.leave(s)...), listing.Overwrite())
	if status == Completed {
		// Whoever is given the id late in its key's window can still read the result.
		from := next.Since
		if next.Unique.Until.After(from) {
			from = next.Unique.Until
		}
		ops = append(ops, shard.Expire(from.Add(q.KeepCompleted), ledger.Expiry{Rows: []string{next.record.Key, listing.Key}, Blobs: result.blobs()}))
	}
	versions, err := shard.Write(ctx, append(ops, next.record.Save())...)
	if err == nil {
		next.record.Version = versions[len(ops)]
		*s = next
	}
	return err
}

// leave returns the operations that clear away what belongs to a job's status.
func (q Queue) leave(s *State) (ops []persistence.Op) {
	if s.exists() {
		ops = append(ops, ledger.Record{Key: s.listingKey()}.Delete())
	}
	if blobs := s.blobs(); blobs != nil {
		ops = append(ops, q.shard(s.ID).Expire(time.Now(), ledger.Expiry{Blobs: blobs}))
	}
	return ops
}

// untilStored repeats a read and its conditional write while they conflict. The
// bound is only reached if something else has deleted one of a job's rows.
func untilStored(id string, step func() error) (err error) {
	for range 100 {
		if err = step(); !storage.IsConflict(err) {
			return err
		}
	}
	return ledger.Damaged(stateKey(id), err)
}
