package inspect

import (
	"encoding/json"
	"slices"
	"strings"
	"time"

	"github.com/sagabus/sagabus/internal/message/names"
	"github.com/sagabus/sagabus/internal/store/failures"
	"github.com/sagabus/sagabus/internal/store/ledger"
)

// Selector picks failed messages. Zero fields select all.
type Selector struct {
	Services []string
	// Queue is one poison queue, as in a [Message].
	Queue string
	// IDs holds message ids and refs. Ref tells apart messages that share an id.
	IDs []string
	Ref string
	// Error and Type are parts of the text, in any case. Text is a part of either, or of
	// the id, the conversation, a saga's key or a poison message's body.
	Error, Type, Text string
	// Cause is the ID of a [Cause].
	Cause         string
	CorrelationID string
	// SagaKey picks the messages that are for that key or that it caused. SagaService and
	// SagaName say whose key it is.
	SagaKey, SagaService, SagaName string
	// Until leaves out what failed later.
	Until time.Time
	// ReadLimit bounds the messages that are read from each queue.
	ReadLimit int
	// IsQuick takes what the records of a saga or a conversation name for all there is,
	// and does not read a long queue for older messages that have no record.
	IsQuick bool
}

func (s Selector) saga() failures.Saga {
	return failures.Saga{Service: names.Fold(s.SagaService), Name: names.Fold(s.SagaName), Instance: ledger.Escape(s.SagaKey)}
}

// isIndexed reports whether records can be looked up for the selector.
func (s Selector) isIndexed() bool {
	const mostIDs = 100
	return len(s.IDs) > 0 && len(s.IDs) <= mostIDs || s.SagaKey != "" || s.CorrelationID != ""
}

// matches leaves out the ids and the text.
func (s Selector) matches(f Failure) bool {
	return containsFold(f.Error, s.Error) && containsFold(f.Type, s.Type) &&
		(s.Cause == "" || s.Cause == f.Cause) && (s.Ref == "" || s.Ref == f.Ref) &&
		(s.CorrelationID == "" || s.CorrelationID == f.CorrelationID) &&
		(s.SagaKey == "" || slices.ContainsFunc(f.Sagas, func(l SagaLink) bool { return l.Is(s.saga()) })) &&
		(s.Until.IsZero() || !f.FailedAt.After(s.Until))
}

// hasText looks everywhere but in the body.
func (s Selector) hasText(f Failure) bool {
	return containsFold(f.Error, s.Text) || containsFold(f.Type, s.Text) || containsFold(f.ID, s.Text) || containsFold(f.CorrelationID, s.Text) ||
		slices.ContainsFunc(f.Sagas, func(l SagaLink) bool { return containsFold(l.Key, s.Text) || l.Instance == ledger.Escape(s.Text) })
}

// bodyHas also finds a text that the JSON holds with escapes.
func bodyHas(body []byte, text string) bool {
	if containsFold(string(body), text) {
		return true
	}
	if !slices.Contains(body, '\\') {
		return false
	}
	for tokens := json.NewDecoder(strings.NewReader(string(body))); ; {
		token, err := tokens.Token()
		if value, isText := token.(string); err != nil || isText && containsFold(value, text) {
			return err == nil
		}
	}
}

func containsFold(text, part string) bool {
	return part == "" || strings.Contains(strings.ToLower(text), strings.ToLower(part))
}
