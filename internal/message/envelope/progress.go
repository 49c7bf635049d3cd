package envelope

import (
	"strings"
	"time"
	"unicode"
)

// Progress is what earlier deliveries to one service have achieved. It is
// written into the message whenever that goes back to its queue.
type Progress struct {
	// Seen is the delivery count at that moment, plus later deliveries that a stop
	// gave back. The others were never settled, and may have ended in a crash.
	Seen int `json:"seen,omitempty"`
	// Deaths sums those deliveries, anew from when the message became a suspect.
	Suspect bool `json:"suspect,omitempty"`
	Deaths  int  `json:"deaths,omitempty"`
	// Retried is set for a message that is back from the poison queue.
	Retried bool `json:"retried,omitempty"`
	// Recorded is set once operators have a record of its failure, which must go with it.
	Recorded bool `json:"recorded,omitempty"`
	// InDoubt is set once an attempt was cut short, perhaps between its commit and its sends.
	InDoubt bool `json:"inDoubt,omitempty"`
	// Purged means that an operator has purged the message, and only such sends may still leave.
	Purged bool `json:"purged,omitempty"`
	// HandedOn is set once a handler has forwarded or deferred the message.
	HandedOn bool               `json:"handedOn,omitempty"`
	Waiting  Waiting            `json:"waiting,omitzero"`
	Handlers map[string]Handler `json:"handlers,omitempty"`
	Called   Called             `json:"called,omitzero"`
}

// Called marks a message that has waited in the store for a limit, and whose turn is near.
type Called struct {
	Allowance string `json:"for"`
	Call      string `json:"call"`
}

// Handler is one handler's progress with a message.
type Handler struct {
	Done     bool      `json:"done,omitempty"`
	Attempts int       `json:"attempts,omitempty"`
	Due      time.Time `json:"due,omitzero"`
	Waiting  Waiting   `json:"waiting,omitzero"`
	// Error is set once the handler has given up, and Instance as in a [Failure].
	Error    string `json:"error,omitempty"`
	Instance string `json:"instance,omitempty"`
}

// Waiting sums the delays that a message has sat out for one reason. A sum,
// unlike a start time, does not grow while the service is down.
type Waiting struct {
	Reason string        `json:"reason"`
	Total  time.Duration `json:"nanos"`
}

// For returns the time waited for this reason.
func (w Waiting) For(reason string) time.Duration {
	if w.Reason != reason {
		return 0
	}
	return w.Total
}

// Failure says why a message is in a poison queue.
type Failure struct {
	Error    string    `json:"error"`
	Service  string    `json:"service"`
	Handler  string    `json:"handler,omitempty"`
	Attempts int       `json:"attempts"`
	Time     time.Time `json:"time"`
	// Instance is the escaped key of the saga whose step failed, if the message got that far.
	Instance string `json:"instance,omitempty"`
	// Done names the handlers that succeeded, which a retry skips.
	Done []string `json:"done,omitempty"`
	// HandedOn means that one of those passed on the duty to send the receipt.
	HandedOn bool `json:"handedOn,omitempty"`
}

const maxErrorBytes = 2048

// ErrorText shortens an error to what an envelope has room for.
func ErrorText(err error) string {
	text := err.Error()
	if len(text) > maxErrorBytes {
		text = text[:maxErrorBytes] + "…"
	}
	if text == "" {
		return "an error without text"
	}
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) && r != '\n' && r != '\t' {
			return ' '
		}
		return r
	}, strings.ToValidUTF8(text, "?"))
}
