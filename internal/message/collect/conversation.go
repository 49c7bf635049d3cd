package collect

import "github.com/sagabus/sagabus/internal/message/envelope"

// beginConversation makes a message the first of a conversation and of a trace, and
// leaves links to those that it would have continued.
func beginConversation(e *envelope.Envelope) {
	e.CorrelationID, e.CauseConversation = e.ID, e.CorrelationID
	e.TraceParent, e.TraceState, e.TraceLink = "", "", e.TraceParent
}
