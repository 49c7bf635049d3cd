package history

import (
	"fmt"
	"time"
)

// Limits of a record's size. The largest leaves room in a row for ids and types.
const (
	minRecordSize = 4 << 10
	maxRecordSize = 192 << 10
	minSize       = 64 << 10
)

// Settings say what a service keeps, and for how long.
type Settings struct {
	Retention time.Duration
	// MaxSize bounds the history of all services together, and MaxRecordSize one record.
	MaxSize       int64
	MaxRecordSize int

	OmitBodies, OmitLogs bool
}

// Defaults returns the settings of a history with no options.
func Defaults() Settings {
	return Settings{Retention: 7 * 24 * time.Hour, MaxSize: 256 << 20, MaxRecordSize: 32 << 10}
}

// Check reports a value that is out of range.
func (s Settings) Check() error {
	switch {
	case s.Retention < time.Second:
		return fmt.Errorf("handlers.HistoryRetention got %v: pass at least 1s", s.Retention)
	case s.MaxSize < minSize:
		return fmt.Errorf("handlers.HistoryMaxSize got %d: pass at least %d bytes", s.MaxSize, minSize)
	case s.MaxRecordSize < minRecordSize || s.MaxRecordSize > maxRecordSize:
		return fmt.Errorf("handlers.HistoryMaxRecordSize got %d: pass %d to %d bytes", s.MaxRecordSize, minRecordSize, maxRecordSize)
	}
	return nil
}
