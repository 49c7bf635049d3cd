// Package failures keeps a record of each message that is being retried or is in a
// poison queue, so that an operator can find it by its saga, its id or its
// conversation. A queue can answer none of those questions.
//
// A record is written when a message fails and removed when it leaves, so healthy
// messages cost nothing. The queues hold the truth: nothing that the bus does depends
// on a record, and one may be missing after an outage of the store.
//
// All services share one partition. A record, its index rows and the count of its
// cause therefore change in one write, and a look-up is one request.
package failures

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
	"github.com/sagabus/sagabus/internal/message/envelope"
	"github.com/sagabus/sagabus/internal/store/ledger"
	"github.com/sagabus/sagabus/internal/store/storage"
)

// State is where a failed message is. The values are stored.
type State string

// The states of a record.
const (
	Retrying State = "retrying"
	Poisoned State = "poisoned"
)

// Record is the latest failure of a message in one service. Its texts are users' own.
type Record struct {
	// ID is what [IDOf] returns.
	ID      string `json:"record"`
	State   State  `json:"state"`
	Service string `json:"service"`
	// Queue holds the message now. It is without the environment's prefix.
	Queue         string `json:"queue"`
	MessageID     string `json:"id"`
	Type          string `json:"type"`
	CorrelationID string `json:"correlationId"`
	Sagas         []Saga `json:"sagas,omitempty"`

	Handler  string `json:"handler,omitempty"`
	Error    string `json:"error"`
	Cause    string `json:"cause"`
	Attempts int    `json:"attempts"`
	// CauseKey stands for the cause in row keys, which must not give an encrypted error away.
	CauseKey string `json:"causeKey"`
	// Since is the time of the first failure, and FailedAt that of the latest.
	Since       time.Time `json:"since"`
	FailedAt    time.Time `json:"failedAt"`
	NextAttempt time.Time `json:"nextAttempt,omitzero"`

	// Ref names the bytes of a poison message. Wire is that message, unless it is over maxWire.
	Ref  string          `json:"ref,omitempty"`
	Wire json.RawMessage `json:"wire,omitempty"`
}

const (
	// maxWire has room for any body that is not in a blob, with its headers.
	maxWire = 160 << 10
	// maxName bounds an id or a type that another program chose.
	maxName = 1000
)

// New returns the record of a failure. The caller adds where the message goes.
func New(b *storage.Backend, state State, queue string, e *envelope.Envelope, why envelope.Failure) Record {
	cause := CauseOf(why.Service, e.Type, why.Handler, why.Error)
	return Record{
		ID: IDOf(why.Service, e), State: state, Service: why.Service, Queue: queue,
		MessageID: clip(e.ID), Type: clip(e.Type), CorrelationID: clip(collect.Correlation(e)), Sagas: SagasOf(e, why),
		Handler: why.Handler, Error: why.Error, Cause: cause, CauseKey: digest(hex.EncodeToString(b.Keys.Digest([]byte(cause)))),
		Attempts: why.Attempts, Since: why.Time, FailedAt: why.Time,
	}
}

// IDOf names the record of a message in a service. The copies that a group of saga
// instances gets have one each.
func IDOf(service string, e *envelope.Envelope) string {
	return digest(e.ID) + "." + digest(envelope.Derive(service, e.Identity(), e.Only, e.To.Instance))
}

func clip(name string) string { return fmt.Sprintf("%.*s", maxName, name) }

func digest(text string) string {
	sum := sha256.Sum256([]byte(clip(text)))
	return hex.EncodeToString(sum[:10])
}

func shard(b *storage.Backend) ledger.Shard { return ledger.All(b, ledger.FailuresOwner)[0] }

// The second part of a row key.
const (
	recordRows = "m"
	tallyRows  = "t"
	// These three are indexes. Their rows are empty, and end in a record's ID.
	causeRows        = "q"
	conversationRows = "c"
	sagaRows         = "s"
)

func recordKey(id string) string { return ledger.Key(ledger.Failure, recordRows, id) }

func (r *Record) tallyKey() string {
	return ledger.Key(ledger.Failure, tallyRows, string(r.State), r.Service, r.CauseKey)
}

func (r *Record) causePrefix() string {
	return ledger.Key(ledger.Failure, causeRows, string(r.State), r.Service, r.CauseKey)
}

// indexKeys puts a cause's next attempt first or, among poison messages, the latest.
func (r *Record) indexKeys() []string {
	if r == nil {
		return nil
	}
	position := ledger.Stamp(r.NextAttempt)
	if r.State == Poisoned {
		position = fmt.Sprintf("%019d", math.MaxInt64-max(r.FailedAt.UnixMicro(), 0))
	}
	keys := []string{
		ledger.Key(r.causePrefix(), position, r.ID),
		ledger.Key(ledger.Failure, conversationRows, digest(r.CorrelationID), r.ID),
	}
	for _, s := range r.Sagas {
		keys = append(keys, ledger.Key(s.prefix(), r.ID))
	}
	slices.Sort(keys)
	return slices.Compact(keys)
}

// RefOf names the very bytes of a message.
func RefOf(wire []byte) string {
	sum := sha256.Sum256(wire)
	return hex.EncodeToString(sum[:8])
}

// encode leaves out a message that is too long, or nests too deep, for a row.
func (r Record) encode() []byte {
	payload, err := envelope.Encode(r)
	if err != nil || len(r.Wire) > maxWire {
		r.Wire = nil
		payload, _ = envelope.Encode(r) // strings, numbers and the clock's times cannot fail
	}
	return payload
}

// decode returns nil for a row that does not exist.
func decode(row ledger.Record) (*Record, error) {
	if !row.Exists() {
		return nil, nil
	}
	var r Record
	return &r, row.Decode(&r)
}
