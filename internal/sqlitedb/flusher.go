package sqlitedb

import (
	"io"
	"os"
	"sync"
)

// flusher flushes the write-ahead log beside the writer. Whatever has left the
// log since a commit was flushed by the checkpoint that moved it.
type flusher struct {
	log interface {
		io.Closer
		Sync() error
	}

	mu    sync.Mutex
	ended sync.Cond
	// Commits that were made without a flush are numbered from one.
	latest, flushed int64
	underWay        int
}

// openFlusher takes a handle of its own, which is safe for this one file:
// SQLite keeps no lock on it that closing would drop.
func openFlusher(logPath string) (*flusher, error) {
	log, err := os.OpenFile(logPath, os.O_WRONLY, 0)
	if err != nil {
		return nil, err
	}
	f := &flusher{log: log}
	f.ended.L = &f.mu
	return f, nil
}

// note returns the number of a commit that was just made without a flush.
func (f *flusher) note() int64 {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.latest++
	return f.latest
}

// await returns once a commit is on disk. It flushes only if none of the flushes
// under way turns out to have done that.
func (f *flusher) await(commit int64) (err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for commit > f.flushed && f.underWay > 0 {
		f.ended.Wait()
	}
	if commit > f.flushed {
		f.runUnlocked(func() bool {
			err = f.log.Sync()
			return err == nil
		})
	}
	return err
}

// share lets those who wait profit from a durable transaction.
func (f *flusher) share(transaction func() (flushed bool)) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.runUnlocked(transaction)
}

// runUnlocked releases the mutex during a flush, which covers the commits made
// before it began.
func (f *flusher) runUnlocked(flush func() (succeeded bool)) {
	covered := f.latest
	f.underWay++
	f.mu.Unlock()
	succeeded := flush()
	f.mu.Lock()
	if f.underWay--; succeeded {
		f.flushed = max(f.flushed, covered)
	}
	f.ended.Broadcast()
}
