package handlers

import (
	"time"

	"github.com/sagabus/sagabus/internal/ops/history"
)

// HistoryOption configures [WithHistory]. Start reports a bad value.
type HistoryOption func(*history.Settings)

// WithHistory keeps a record of each handler run in the store, for the dashboard
// and "sagabus trace": the message, its cause, the outcome, the sends, the lines
// logged through [bus.Bus.Logger] and the saga's data afterwards. It needs a
// store, and is off by default.
//
// Records are written in the background. If the store is slow or failing, they
// are dropped with a warning and no message is affected. Only Handle, and Invoke
// on a container that is not started, wait for theirs, for up to two seconds.
func WithHistory(opts ...HistoryOption) Option {
	return func(c *options) {
		if c.History == nil {
			c.History = new(history.Defaults())
		}
		for _, opt := range opts {
			opt(c.History)
		}
	}
}

// HistoryRetention sets how long records are kept, from one second. The default
// is 7 days.
func HistoryRetention(d time.Duration) HistoryOption {
	return func(s *history.Settings) { s.Retention = d }
}

// HistoryMaxSize bounds the history of all services of a back end together, from
// 64 KiB. Housekeeping deletes the records nearest their end until the rest fit.
// Give every service the same value, since the last to begin writing sets it.
// The default is 256 MiB.
func HistoryMaxSize(bytes int64) HistoryOption {
	return func(s *history.Settings) { s.MaxSize = bytes }
}

// HistoryMaxRecordSize bounds one record, from 4 KiB to 192 KiB. A larger one
// keeps the start of its body, data and sends, and the end of its log. The
// default is 32 KiB.
func HistoryMaxRecordSize(bytes int) HistoryOption {
	return func(s *history.Settings) { s.MaxRecordSize = bytes }
}

// HistoryWithoutBodies keeps only the sizes of message bodies and sagas' data.
// Ids, saga keys, errors and log lines are still kept.
func HistoryWithoutBodies() HistoryOption { return func(s *history.Settings) { s.OmitBodies = true } }

// HistoryWithoutLogs keeps no log lines. Use it if the logger's own handler masks
// secrets, since the history copies a line before that handler sees it.
func HistoryWithoutLogs() HistoryOption { return func(s *history.Settings) { s.OmitLogs = true } }
