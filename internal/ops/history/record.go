// Package history keeps a record of each handler run, for people to read.
// Nothing that the bus does depends on it, and a record may be missing.
//
// All services share the same partitions, so that a conversation is one range of
// rows. A record and its two index rows are written together, in the partition
// of its conversation, with the expiry that deletes them.
package history

import (
	"encoding/json"
	"time"

	"github.com/sagabus/sagabus/internal/run/worker"
)

// Record is one run of one handler or saga step. Its texts are users' own.
type Record struct {
	// ID is unique, and with Message.CorrelationID it is what [Load] takes.
	ID      string `json:"id"`
	Service string `json:"service"`
	// Handler is "saga:NAME" for a step, and empty if the message reached none.
	Handler string  `json:"handler,omitempty"`
	Message Message `json:"message"`
	Attempt int     `json:"attempt,omitempty"`

	// Start is when the handler's code began, and Waited how long the message had
	// been due by then. Duration includes the write and the sends that follow.
	Start    time.Time      `json:"start"`
	Waited   time.Duration  `json:"waitedNanos,omitempty"`
	Duration time.Duration  `json:"durationNanos"`
	Outcome  worker.Outcome `json:"outcome"`
	Error    string         `json:"error,omitempty"`
	TraceID  string         `json:"traceId,omitempty"`

	Saga  Saga   `json:"saga,omitzero"`
	Sends []Send `json:"sends,omitempty"`
	Logs  []Line `json:"logs,omitempty"`
	// MoreSends and MoreLogs count those that the size cap left out.
	MoreSends int `json:"moreSends,omitempty"`
	MoreLogs  int `json:"moreLogs,omitempty"`
}

// Message is the message that a run was for.
type Message struct {
	ID     string `json:"id"`
	Type   string `json:"type"`
	Source string `json:"source"`
	Topic  string `json:"topic,omitempty"`
	// CorrelationID is never empty: a conversation's first message has its own id.
	CorrelationID string `json:"correlationId"`
	// CausationID is the id of the message whose handler sent this one.
	CausationID string    `json:"causationId,omitempty"`
	SentAt      time.Time `json:"sentAt,omitzero"`
	IsTimeout   bool      `json:"isTimeout,omitempty"`
	Body        Content   `json:"body,omitzero"`
	// CauseConversation is that of CausationID, if this message began another.
	CauseConversation string `json:"causeConversation,omitempty"`
}

// Saga is the instance that a step's message found.
type Saga struct {
	Name string `json:"name"`
	// Instance is the key as ledger.Escape writes it, which sagas.Locate takes.
	Instance string `json:"instance"`
	// Status and Data are the state after the step, if the step changed it.
	Status string  `json:"status,omitempty"`
	Data   Content `json:"data,omitzero"`
}

// Content is a body or a saga's data. With neither JSON nor Text, it was left out.
type Content struct {
	// JSON is all of it. Text is the start of what is too long, or is not JSON.
	JSON json.RawMessage `json:"json,omitempty"`
	Text string          `json:"text,omitempty"`
	// Size is that of the original, in bytes.
	Size int `json:"size,omitempty"`
}

// Send is a message that left a run. The runs that it causes have its ID.
type Send struct {
	// Kind is "send", "reply", "timeout", "publish", "defer", "cancel" or "resume".
	Kind string `json:"kind"`
	// To is a service or, for "publish", a topic.
	To    string    `json:"to,omitempty"`
	ID    string    `json:"id,omitempty"`
	Type  string    `json:"type,omitempty"`
	DueAt time.Time `json:"dueAt,omitzero"`
	// BeginsConversation means that its runs are under its own ID as correlation id.
	BeginsConversation bool `json:"beginsConversation,omitempty"`
}

// Line is a line that the handler logged through its Bus.
type Line struct {
	Time  time.Time `json:"time"`
	Level string    `json:"level"`
	Text  string    `json:"text"`
	Attrs []Attr    `json:"attrs,omitempty"`
}

// Attr is an attribute of a line. The names of its groups lead its key, with dots.
type Attr struct {
	Key   string `json:"key"`
	Value string `json:"value"`
}

// brief returns what a service's index holds of the record.
func (r Record) brief() Record {
	r.Message.Body, r.Saga.Data = Content{Size: r.Message.Body.Size}, Content{Size: r.Saga.Data.Size}
	r.Sends, r.Logs, r.MoreSends, r.MoreLogs = nil, nil, r.MoreSends+len(r.Sends), r.MoreLogs+len(r.Logs)
	return r
}
