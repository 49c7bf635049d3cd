package sqlitedb

import (
	"errors"
	"fmt"
	"time"

	"github.com/gofrs/flock"
	sqlite3 "modernc.org/sqlite/lib"

	"github.com/sagabus/sagabus/transport"
)

const (
	// maxLogBytes is the size at which the write-ahead log starts over.
	maxLogBytes = 16 << 20
	// frameBytes is what a page takes in the log.
	frameBytes = 24 + 4096
	// cacheKiB sizes the writer's page cache, which takes twice that in memory.
	cacheKiB = 16 << 10
	// checkpointPause spares writers while a checkpoint cannot succeed, as
	// during a backup or on a full disk.
	checkpointPause = time.Second
	// turnPatience bounds the wait behind a process that was suspended in line.
	turnPatience = 100 * time.Millisecond
	// turnLength is how long a process may begin transactions without lining up
	// again, which costs as much as a small transaction.
	turnLength = 6 * time.Millisecond
)

var writerPragmas = []string{
	"busy_timeout(0)", // the writer polls, and watches contexts meanwhile
	"synchronous(FULL)",
	"fullfsync(1)", // macOS flushes the drive's cache only when asked
	"wal_autocheckpoint(0)",
	fmt.Sprintf("journal_size_limit(%d)", maxLogBytes),
	fmt.Sprintf("cache_size(-%d)", cacheKiB),
	"temp_store(MEMORY)",
}

var errLocked = errors.New("another process is writing")

// transactor runs transactions in turn with other processes.
type transactor struct {
	conn       *Conn
	durability Durability

	// The turnstile is a lock file that makes processes take turns. Without it, a busy
	// process would take SQLite's lock again before a polling one sees it free. Each
	// process holds the turnstile while it waits for that lock.
	turnstile   *flock.Flock
	inLineSince time.Time
	turnEnds    time.Time

	needsRoom      bool
	nextCheckpoint time.Time
}

func (f *file) newTransactor(c *Conn) *transactor {
	return &transactor{
		conn:       c,
		durability: Durable,
		turnstile:  flock.New(f.path+"-turn", flock.SetPermissions(f.permissions)),
	}
}

// run commits what apply does, or nothing. After errLocked it keeps its place
// in line for the next call.
func (t *transactor) run(d Durability, apply func(*Conn) error) error {
	if err := t.begin(d); err != nil {
		return err
	}
	err := apply(t.conn)
	if err == nil {
		_, err = t.conn.Exec("COMMIT")
	}
	if err != nil {
		_, _ = t.conn.Exec("ROLLBACK") // fails if SQLite rolled back by itself
	}
	if hasCode(err, sqlite3.SQLITE_FULL) || hasCode(err, sqlite3.SQLITE_IOERR) {
		t.needsRoom = true
		if hasCode(err, sqlite3.SQLITE_FULL) {
			err = fmt.Errorf("%w: %w", transport.ErrFull, err)
		}
		return fmt.Errorf("%w; check the disk's free space", err)
	}
	return err
}

func (t *transactor) begin(d Durability) error {
	linesUp := t.needsRoom || !time.Now().Before(t.turnEnds)
	if linesUp {
		if err := t.lineUp(); err != nil {
			return err
		}
	}
	if linesUp && t.logIsFull() {
		if err := errors.Join(t.restartLog(), t.regainCache()); err != nil {
			return err
		}
	}
	if err := t.setDurability(d); err != nil {
		return err
	}
	_, err := t.conn.Exec("BEGIN IMMEDIATE")
	if isBusy(err) {
		t.turnEnds = time.Time{}
		return errLocked
	}
	if linesUp {
		t.leaveLine()
		t.turnEnds = time.Now().Add(turnLength)
	}
	return err
}

func (t *transactor) lineUp() error {
	if t.inLineSince.IsZero() {
		t.inLineSince = time.Now()
	}
	isNext, err := t.turnstile.TryLock()
	if err != nil {
		return err
	}
	if !isNext && time.Since(t.inLineSince) < turnPatience {
		return errLocked
	}
	return nil
}

func (t *transactor) leaveLine() {
	t.inLineSince = time.Time{}
	_ = t.turnstile.Unlock() // only fairness depends on it
}

func (t *transactor) setDurability(d Durability) error {
	if d == t.durability {
		return nil
	}
	pragma := "PRAGMA synchronous = NORMAL"
	if d == Durable {
		pragma = "PRAGMA synchronous = FULL"
	}
	if err := t.conn.script(pragma); err != nil {
		return err
	}
	t.durability = d
	return nil
}

// logIsFull asks SQLite and not the file system. After each look at a file, Linux
// stamps its next change with a new time, which the next flush must then write too.
func (t *transactor) logIsFull() bool {
	var frames int
	_, err := t.conn.One("PRAGMA wal_checkpoint(NOOP)", nil, new(int), &frames, new(int))
	return (t.needsRoom || err == nil && frames*frameBytes > maxLogBytes) && !time.Now().Before(t.nextCheckpoint)
}

// restartLog moves the log into the database. SQLite's own checkpoints hold
// back no writer, so under several busy processes the log would never restart.
func (t *transactor) restartLog() error {
	if err := t.conn.script("PRAGMA busy_timeout = 250"); err != nil {
		return err
	}
	var blocked, frames, moved int
	_, err := t.conn.One("PRAGMA wal_checkpoint(RESTART)", nil, &blocked, &frames, &moved)
	// No frame count means that another process is at it right now.
	if err != nil || blocked != 0 && frames >= 0 {
		t.nextCheckpoint = time.Now().Add(checkpointPause)
	} else {
		t.needsRoom = false
	}
	return t.conn.script("PRAGMA busy_timeout = 0")
}

// regainCache frees the process's stalest pages. In this build of SQLite all
// connections, to any file, share one budget. Others take an idle writer's pages
// and keep them, after which it could cache nothing, not even a table's root.
func (t *transactor) regainCache() error {
	return t.conn.script(fmt.Sprintf("PRAGMA cache_size = -%d; PRAGMA cache_size = -%d", cacheKiB/2, cacheKiB))
}

func (t *transactor) close() error {
	return errors.Join(t.turnstile.Close(), t.conn.close())
}
