package bus

import (
	"time"

	"github.com/sagabus/sagabus/internal/message/collect"
)

var (
	// ErrFinished is returned by a [Bus] whose handler has returned.
	ErrFinished = collect.ErrFinished
	// ErrNoReplyAddress is returned by a reply to a message that came from a
	// send-only client with no [WithReplyTo]. It is permanent: a handler that
	// returns it sends the message to the poison queue.
	ErrNoReplyAddress = collect.ErrNoReplyAddress
	// ErrTooLarge is returned for a body over 100 MiB or headers over 32 KiB,
	// or over the limits set on the back end.
	ErrTooLarge = collect.ErrTooLarge
)

// Permanent marks a handler's error as one that no retry can mend, so that the
// message goes to the poison queue at once. It returns nil for nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return &collect.PermanentError{Err: err}
}

// RetryAfter makes the next attempt wait d in place of the usual back-off. The
// failure still spends an attempt. It returns nil for nil.
func RetryAfter(d time.Duration, err error) error {
	if err == nil {
		return nil
	}
	return &collect.RetryError{Err: err, After: d}
}

// Snooze returns an error that makes the message come again after d. No attempt is
// spent, and nothing that the handler, step or job sent or changed takes effect. A
// message type's own UnmarshalJSON may return it too, or [RetryAfter].
func Snooze(d time.Duration) error { return &collect.SnoozeError{After: d} }
