package jobs

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

const (
	// MessageType is the type of an added job's message.
	MessageType = "workqueue.Job"
	source      = "workqueue"
	// header holds a jobHeader, on the messages of a producer that has a store.
	header       = "sagabus-job"
	headerFormat = 1
)

type jobHeader struct {
	Format int       `json:"v"`
	Unique uniqueKey `json:"unique,omitzero"`
}

// messageInfo is what a message says about its job.
type messageInfo struct {
	jobHeader
	id      string
	retries int
	added   time.Time
	// isMovedBack marks a copy that someone took out of the poison queue.
	isMovedBack bool
}

// ID returns the id of a message's job. The ids of other senders are unique only
// together with their source.
func ID(e *envelope.Envelope) string {
	if id, err := uuid.Parse(e.ID); e.Source == source && err == nil {
		return id.String()
	}
	return envelope.Derive(e.Source, e.ID)
}

func infoOf(e *envelope.Envelope) (messageInfo, error) {
	info := messageInfo{id: ID(e), retries: e.Deferrals, added: e.Time, isMovedBack: e.Progress.Retried}
	if info.added.IsZero() {
		info.added = time.Now().UTC()
	}
	text, isNoted := e.Headers[header]
	if !isNoted || e.Source != source {
		return info, nil
	}
	err := json.Unmarshal([]byte(text), &info.jobHeader)
	if key := info.Unique.Key; err != nil || info.Format != headerFormat || key != ledger.Escape(key) {
		info.jobHeader = jobHeader{}
		return info, storage.Refuse(fmt.Errorf("the header %s is damaged or has a newer format: upgrade Sagabus, then retry the job", header))
	}
	return info, nil
}

// message builds a job's message.
func (q Queue) message(ctx context.Context, id string, retries int, body collect.Raw, u uniqueKey) (*envelope.Envelope, error) {
	o := collect.Options{ID: &id}
	if q.HasStore() {
		text, err := json.Marshal(jobHeader{Format: headerFormat, Unique: u})
		if err != nil {
			return nil, err
		}
		o.Headers = map[string]string{header: string(text)}
	}
	s, err := q.Sender(source).Build(ctx, collect.ToService, q.Name, body, o)
	if err != nil {
		return nil, err
	}
	s.Envelope.Deferrals = retries
	return s.Envelope, nil
}

// current brings a job's row up to date with a message that exists, and returns
// it. It returns nil if the message has nothing left to do.
func (q Queue) current(ctx context.Context, info messageInfo) (s *State, err error) {
	err = untilStored(info.id, func() error {
		// A job that was poisoned had a row. If that is gone, so is the job.
		if info.Format > 0 && (info.retries > 0 || info.isMovedBack) {
			s, err = q.load(ctx, info.id)
		} else {
			s, err = q.admit(ctx, info)
		}
		switch {
		case err != nil:
			return err
		case s.ID != info.id || !s.exists() || s.Status == Completed || info.retries < s.Retries:
			s = nil
		case info.retries > s.Retries || info.isMovedBack && s.Status == Poisoned:
			s.Retries = info.retries
			return q.move(ctx, s, Pending, Result{})
		}
		return nil
	})
	return s, err
}
