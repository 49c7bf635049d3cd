package repair

import (
	"fmt"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

// Sentence says how far a retry or a deletion came. The verb is "Retried" or "Deleted".
func (o Outcome) Sentence(verb string) string {
	text := verb + " " + inspect.Count(o.Done, "message") + "."
	if total := o.Done + o.Left + o.Ended; total > o.Done {
		text = fmt.Sprintf("%s %d of %s.", verb, o.Done, inspect.Count(total, "message"))
	}
	if o.Ended > 0 {
		text += " Left out " + inspect.Count(o.Ended, "message") + " whose saga has ended."
	}
	return text
}

// Risks counts what an operator should know before acting on some messages. Their
// sagas must have been followed.
type Risks struct{ Stale, Ended, Undos, Awaited int }

// RisksOf returns the risks of messages.
func RisksOf(messages []inspect.Message) Risks {
	return Risks{
		Stale:   inspect.CountWhere(messages, func(m inspect.Message) bool { return m.IsStale }),
		Ended:   inspect.CountWhere(messages, inspect.Message.IsOfEndedSaga),
		Undos:   inspect.CountWhere(messages, func(m inspect.Message) bool { return m.IsUndo && !m.IsOfEndedSaga() }),
		Awaited: inspect.CountWhere(messages, func(m inspect.Message) bool { return !m.IsUndo && m.IsAwaited() }),
	}
}

// OfDeleting returns the warnings for a deletion.
func (r Risks) OfDeleting() (warnings []string) {
	if r.Awaited > 0 {
		warnings = append(warnings, "This includes "+inspect.Count(r.Awaited, "message")+" that a running saga waits for. It will stand still until a timeout fires or you end it.")
	}
	if r.Undos > 0 {
		warnings = append(warnings, "This includes "+inspect.Count(r.Undos, "undo message")+". A saga waits for each, and will stay in compensation.")
	}
	return warnings
}

// OfRetrying returns the warnings for a retry.
func (r Risks) OfRetrying(includesEnded bool) (warnings []string) {
	if r.Ended > 0 && includesEnded {
		warnings = append(warnings, "This includes "+inspect.Count(r.Ended, "message")+" whose saga has ended. The saga will take no step for the answer, and will undo nothing that the message does.")
	}
	if r.Stale > 0 {
		warnings = append(warnings, "This includes "+inspect.Count(r.Stale, "message")+" older than the retention period. A saga can no longer tell whether it has handled one, and may repeat a step.")
	}
	return warnings
}
