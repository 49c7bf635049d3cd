package worker

import (
	"errors"
	"time"

	"github.com/sagabus/sagabus/bus"
	"github.com/sagabus/sagabus/internal/message/collect"
)

// longestSnooze keeps a message's due time within what its envelope can hold.
const longestSnooze = 100 * 365 * 24 * time.Hour

// snoozeIn returns the snooze that an error of the user's code asks for, or nil.
func snoozeIn(err error) *collect.SnoozeError {
	snooze, _ := errors.AsType[*collect.SnoozeError](err)
	if _, isPermanent := errors.AsType[*collect.PermanentError](err); isPermanent {
		return nil
	}
	return snooze
}

// undecodable returns the outcome of a body that did not decode. That is final, unless
// the type's own UnmarshalJSON has asked for a later time.
func undecodable(err error) error {
	if snooze := snoozeIn(err); snooze != nil {
		return snooze
	}
	if _, isRetry := errors.AsType[*collect.RetryError](err); isRetry {
		return &Failure{Err: err}
	}
	return &Failure{Err: bus.Permanent(err)}
}
