package sqlitedb

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"sync"
	"time"

	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sagabus/sagabus/internal/driver/backoff"
	"github.com/sagabus/sagabus/internal/driver/wake"
)

// file is what the users of one database in this process share.
type file struct {
	path    string
	users   int           // guarded by filesMu
	opening chan struct{} // a mutex that can be awaited under a context
	writer  *writer
	readers *readers
	bells   wake.Hub

	permissions   fs.FileMode
	stopShrinking func()
}

var (
	filesMu sync.Mutex
	files   = map[string]*file{}
)

func acquire(ctx context.Context, path string) (*file, error) {
	filesMu.Lock()
	path, err := locate(path)
	if err != nil {
		filesMu.Unlock()
		return nil, err
	}
	f := files[path]
	if f == nil {
		f = &file{path: path, opening: make(chan struct{}, 1)}
		files[path] = f
	}
	f.users++
	filesMu.Unlock()

	if err := f.ensureOpen(ctx); err != nil {
		return nil, errors.Join(err, f.release())
	}
	return f, nil
}

func (f *file) ensureOpen(ctx context.Context) error {
	select {
	case f.opening <- struct{}{}:
		defer func() { <-f.opening }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if f.writer != nil {
		return nil
	}
	// SQLite does not wait for every lock. The switch to WAL mode is one that fails at once.
	switch err := whileLocked(ctx, f.open); {
	case hasCode(err, sqlite3.SQLITE_NOTADB):
		return errNotDatabase
	case hasCode(err, sqlite3.SQLITE_CANTOPEN), hasCode(err, sqlite3.SQLITE_READONLY):
		return fmt.Errorf("%w; %s", err, mustBeWritable)
	default:
		return err
	}
}

// whileLocked repeats a call for as long as another process's lock makes it fail.
func whileLocked(ctx context.Context, call func() error) (err error) {
	pauses := backoff.Policy{First: 2 * time.Millisecond, Longest: 20 * time.Millisecond}
	if !pauses.Retry(ctx, func() bool {
		err = call()
		return !isBusy(err) && !errors.Is(err, errLocked)
	}) {
		return fmt.Errorf("another process holds the database's lock: %w", ctx.Err())
	}
	return err
}

func (f *file) open() (err error) {
	var opened []*Conn
	defer func() {
		if err != nil {
			for _, c := range opened {
				_ = c.close() // the first error is the one that matters
			}
		}
	}()
	info, err := os.Stat(f.path)
	if err != nil {
		return err
	}
	writing, err := connect(f.path, writerPragmas...)
	if err != nil {
		return err
	}
	opened = append(opened, writing)
	if err := setUp(writing); err != nil {
		return err
	}
	readers := newReaders()
	for range readConnections {
		// Readers wait only while another process recovers the log after a crash.
		c, err := connect(f.path, "busy_timeout(10000)", "query_only(1)")
		if err != nil {
			return err
		}
		opened = append(opened, c)
		readers.put(c)
	}
	f.permissions = info.Mode().Perm()
	f.readers, f.writer = readers, startWriter(f.newTransactor(writing))
	f.stopShrinking = f.startShrinking()
	return nil
}

func (f *file) release() error {
	filesMu.Lock()
	f.users--
	isLast := f.users == 0
	if isLast {
		delete(files, f.path)
	}
	filesMu.Unlock()
	if !isLast || f.writer == nil {
		return nil
	}
	f.stopShrinking()
	return errors.Join(f.readers.close(), f.writer.stop())
}
