package collect

import "time"

// PermanentError marks a failure that no retry can mend.
type PermanentError struct{ Err error }

func (e *PermanentError) Error() string { return e.Err.Error() }
func (e *PermanentError) Unwrap() error { return e.Err }

// RetryError marks a failure that names the delay before the next attempt.
type RetryError struct {
	Err   error
	After time.Duration
}

func (e *RetryError) Error() string { return e.Err.Error() }
func (e *RetryError) Unwrap() error { return e.Err }

// SnoozeError asks for the message to come again, with no attempt spent.
type SnoozeError struct{ After time.Duration }

func (e *SnoozeError) Error() string { return "snoozed for " + e.After.String() }
