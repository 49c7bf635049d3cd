package sqlitedb

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/sagabus/sagabus/internal/driver/backoff"
)

const (
	// shrinkInterval is the time between two looks at the file's free space.
	shrinkInterval = 2 * time.Second
	// sparePages stay in the file for the next messages. They are 1 MiB.
	sparePages = 256
	// shrinkStep is how long one step of shrinking may hold up other writes.
	shrinkStep = 2 * time.Millisecond
	// busyShrinkPause follows a step while this process has other writes to make.
	busyShrinkPause = 100 * time.Millisecond
)

// startShrinking gives the file's free space back to the system after each peak.
// No commit does any of this work. Errors are left for the next look, since the
// file works as well at any size.
func (f *file) startShrinking() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var running sync.WaitGroup
	running.Go(func() {
		freeBefore, needsCheckpoint := 0, false
		for backoff.Sleep(ctx, shrinkInterval) {
			free, total := f.pages(ctx)
			// While the free space changes quickly, a backlog is still growing or draining.
			isSteady := max(free-freeBefore, freeBefore-free) < sparePages
			if freeBefore = free; isSteady && free > max(4*sparePages, total/4) && f.shrink(ctx) == nil {
				needsCheckpoint = true
			}
			if needsCheckpoint {
				needsCheckpoint = f.emptyLog() != nil
			}
		}
	})
	return func() {
		cancel()
		running.Wait()
	}
}

// pages returns zeros if the file cannot shrink by itself, as those of the first
// release cannot until they are compacted.
func (f *file) pages(ctx context.Context) (free, total int) {
	c, err := f.readers.take(ctx)
	if err != nil {
		return 0, 0
	}
	defer f.readers.put(c)
	_, _ = c.One(`SELECT freelist_count, page_count FROM pragma_freelist_count, pragma_page_count, pragma_auto_vacuum
		WHERE auto_vacuum > 0`, nil, &free, &total)
	return free, total
}

// shrink cuts free pages off the end of the database in short steps. They go through
// the writer, because a write on another connection would empty the writer's cache.
func (f *file) shrink(ctx context.Context) error {
	for {
		var free int
		requestsBefore := f.writer.requests()
		err := f.writer.submit(&request{ctx, Volatile, func(c *Conn) error {
			for began := time.Now(); ; {
				_, err := c.One("SELECT freelist_count FROM pragma_freelist_count", nil, &free)
				if err != nil || free <= sparePages {
					return err
				}
				if err := c.script("PRAGMA incremental_vacuum(16)"); err != nil || time.Since(began) > shrinkStep {
					return err
				}
			}
		}, make(chan error, 1)})
		if err != nil || free <= sparePages {
			return err
		}
		backoff.Sleep(ctx, shrinkStep) // lets other processes write
		if f.writer.requests() > requestsBefore+1 {
			backoff.Sleep(ctx, busyShrinkPause)
		}
	}
}

// connectAside opens a connection for work that cannot run inside a transaction.
func (f *file) connectAside() (*Conn, error) {
	return connect(f.path, "busy_timeout(50)", "synchronous(FULL)", "fullfsync(1)")
}

// emptyLog moves the log into the database. Only then do both files get shorter.
func (f *file) emptyLog() error {
	c, err := f.connectAside()
	if err != nil {
		return err
	}
	var blocked int
	if _, err = c.One("PRAGMA wal_checkpoint(TRUNCATE)", nil, &blocked, new(int), new(int)); err == nil && blocked != 0 {
		err = errLocked
	}
	return errors.Join(err, c.close())
}
