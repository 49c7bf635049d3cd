package sqlitedb

import (
	"os"
	"sync"
	"sync/atomic"
)

// flusher flushes the write-ahead log beside the writer. Whatever has left the
// log since a commit was flushed by the checkpoint that moved it.
type flusher struct {
	// log is a handle of our own, which is safe: SQLite keeps no lock on that file.
	log interface {
		Sync() error
		Close() error
	}
	commits atomic.Int64

	mu      sync.Mutex
	flushed int64
}

func openFlusher(logPath string) (*flusher, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY, 0)
	return &flusher{log: log}, err
}

// note returns the number of a commit that was just made without a flush.
func (f *flusher) note() int64 { return f.commits.Add(1) }

// flush returns once a commit is on disk. Callers that wait together share a flush.
func (f *flusher) flush(commit int64) error {
	f.mu.Lock()
	defer f.mu.Unlock()
	if commit <= f.flushed {
		return nil
	}
	latest := f.commits.Load()
	if err := f.log.Sync(); err != nil {
		return err
	}
	f.flushed = latest
	return nil
}
