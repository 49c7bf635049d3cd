package sagas

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Status is where a run stands. The values are stored.
type Status string

// The statuses of a run.
const (
	Running      Status = "running"
	Compensating Status = "compensating"
	Completed    Status = "completed"
	Aborted      Status = "aborted"
	Terminated   Status = "terminated"
)

// Statuses lists them all.
var Statuses = []Status{Running, Compensating, Completed, Aborted, Terminated}

// IsFinal reports whether the run is over.
func (s Status) IsFinal() bool { return s == Completed || s == Aborted || s == Terminated }

// State is the payload of an instance's row: its current or last run.
type State struct {
	// Key is bytes because JSON would mend a string that is not UTF-8.
	Key           []byte            `json:"key"`
	Run           string            `json:"run"`
	Status        Status            `json:"status"`
	StartedAt     time.Time         `json:"startedAt"`
	UpdatedAt     time.Time         `json:"updatedAt"`
	CorrelationID string            `json:"correlationId"`
	Originator    collect.Asker     `json:"originator,omitzero"`
	Timeouts      []collect.Timeout `json:"timeouts,omitempty"`
	// Undo is sent from its end. While compensating, the last is on its way.
	Undo      []collect.Send `json:"undo,omitempty"`
	Reason    string         `json:"reason,omitempty"`
	UndoError string         `json:"undoError,omitempty"`
	// AbortedAt is when the run stopped taking steps. Older builds do not write it.
	AbortedAt time.Time `json:"abortedAt,omitzero"`
	// Position is that of the latest step that sent in a session. See order.go.
	Position int64 `json:"position,omitempty"`
	Forks    Forks `json:"forks,omitzero"`
	// Parent is nil unless a forked part started the run.
	Parent *collect.Parent `json:"parent,omitempty"`
	// Links are the run's rows in the alias and group indexes.
	Links   []ledger.Ref    `json:"links,omitempty"`
	Version int             `json:"version"`
	Data    json.RawMessage `json:"data,omitempty"`
	// Erased marks what is left of a run that an operator has erased. See erase.go.
	Erased bool `json:"erased,omitempty"`
}

// stoppedAt returns when a run that is not running took its last step.
func (s *State) stoppedAt() time.Time { return cmp.Or(s.AbortedAt, s.UpdatedAt) }

func (s *State) isErased() bool { return s != nil && s.Erased }

func (s *State) isFinal() bool { return s != nil && s.Status.IsFinal() }

// awaitsReceipt reports whether the message answers the undo that is on its way.
func (s *State) awaitsReceipt(e *envelope.Envelope) bool {
	return s.Status == Compensating && s.Forks.Stopping.isOver() && len(s.Undo) > 0 && s.Undo[len(s.Undo)-1].Envelope.ID == e.InReplyTo
}

// awaitsTimeout reports whether the message is a timeout that is pending, or was deferred.
func (s *State) awaitsTimeout(e *envelope.Envelope) bool {
	return s.Status == Running && (e.Deferrals > 0 || slices.ContainsFunc(s.Timeouts, isTimeout(e)))
}

func isTimeout(e *envelope.Envelope) func(collect.Timeout) bool {
	return func(t collect.Timeout) bool { return t.ID == e.ID }
}

// Schema is the version of a saga's data, and the way up from earlier ones.
type Schema struct {
	Version int
	Migrate func(from int, data json.RawMessage) (json.RawMessage, error)
}

// errNewerState reports data that a newer build of the saga wrote.
var errNewerState = errors.New("the saga's data was written by a newer build")

// Upgrade returns a state's data in the schema's version.
func (schema Schema) Upgrade(s *State) (json.RawMessage, error) {
	if s.Version > schema.Version {
		return nil, fmt.Errorf("%w: it has version %d, and this build knows %d", errNewerState, s.Version, schema.Version)
	}
	data := s.Data
	for from := s.Version; from < schema.Version; from++ {
		var err error
		if data, err = schema.Migrate(from, slices.Clone(data)); err != nil {
			return nil, fmt.Errorf("migrating the saga's data from version %d: %w", from, err)
		}
	}
	return data, nil
}
