package sqlitedb

import (
	"errors"
	"io"
	"os"
	"testing"
	"testing/synctest"
)

// heldLog lets a test end each flush, with the outcome that it sends.
type heldLog struct {
	io.Closer
	outcomes chan error
}

func (l heldLog) Sync() error { return <-l.outcomes }

// withHeldLog runs a scenario in which synctest.Wait returns once every write is
// either done or waiting for a flush.
func withHeldLog(t *testing.T, scenario func(t *testing.T, db *DB, flushes chan<- error)) {
	synctest.Test(t, func(t *testing.T) {
		db := open(t, newPath(t))
		f := db.file.writer.flusher
		log := heldLog{f.log, make(chan error)}
		f.log = log
		scenario(t, db, log.outcomes)
	})
}

func writeAhead(t *testing.T, db *DB, key string) <-chan error {
	t.Helper()
	outcome, committed := make(chan error, 1), make(chan struct{})
	go func() { outcome <- db.WriteAhead(t.Context(), insert(key, 1), func() { close(committed) }) }()
	<-committed
	expectWaiting(t, outcome)
	return outcome
}

func expectWaiting(t *testing.T, outcome <-chan error) {
	t.Helper()
	if synctest.Wait(); len(outcome) > 0 {
		t.Fatalf("a write returned %v before its flush", <-outcome)
	}
}

func TestAWriteAheadIsSeenAtOnceAndReturnsWithItsFlush(t *testing.T) {
	withHeldLog(t, func(t *testing.T, db *DB, flushes chan<- error) {
		for key, want := range map[string]error{"a": nil, "b": errors.New("the disk failed")} {
			outcome := writeAhead(t, db, key)
			if n := query[int](t, db, `SELECT count(*) FROM records WHERE path = ?`, key); n != 1 {
				t.Errorf("a reader sees %d rows", n)
			}
			flushes <- want
			if err := <-outcome; !errors.Is(err, want) {
				t.Errorf("got %v, want %v", err, want)
			}
		}
	})
}

func TestCommitsMadeDuringAFlushShareTheNext(t *testing.T) {
	withHeldLog(t, func(t *testing.T, db *DB, flushes chan<- error) {
		first, second, third := writeAhead(t, db, "a"), writeAhead(t, db, "b"), writeAhead(t, db, "c")
		flushes <- nil
		must(t, <-first)
		expectWaiting(t, second)
		expectWaiting(t, third)
		flushes <- nil
		must(t, errors.Join(<-second, <-third))
	})
}

func TestOnlyATransactionThatFlushedStandsInForAFlush(t *testing.T) {
	for name, c := range map[string]struct {
		durability Durability
		apply      func(*Conn) error
		flushes    bool
	}{
		"durable":   {Durable, insert("c", 1), true},
		"volatile":  {Volatile, insert("c", 1), false},
		"unchanged": {Durable, func(*Conn) error { return nil }, false},
		"undone":    {Durable, func(c *Conn) error { return errors.Join(insert("c", 1)(c), io.EOF) }, false},
	} {
		t.Run(name, func(t *testing.T) {
			withHeldLog(t, func(t *testing.T, db *DB, flushes chan<- error) {
				first, second := writeAhead(t, db, "a"), writeAhead(t, db, "b")
				_ = db.Write(t.Context(), c.durability, c.apply) // one case fails on purpose
				flushes <- nil
				if !c.flushes {
					expectWaiting(t, second)
					flushes <- nil
				}
				must(t, errors.Join(<-first, <-second))
			})
		})
	}
}

func TestSeveralWritesAheadFlushInTheirTransaction(t *testing.T) {
	const full = 2
	db := open(t, newPath(t))
	var level int
	must(t, errors.Join(together(db,
		&request{ctx: t.Context(), flushesItself: true, apply: insert("a", 1)},
		&request{ctx: t.Context(), flushesItself: true, apply: func(c *Conn) error {
			_, err := c.One("PRAGMA synchronous", nil, &level)
			return err
		}},
	)...))
	if level != full {
		t.Errorf("synchronous is %d, want %d", level, full)
	}
}

// A copy is not in WAL mode, and gets its log only with the first read after that.
func TestTheLogOfARestoredCopyOutlivesOtherUsers(t *testing.T) {
	original, path := newPath(t), newPath(t)
	open(t, original)
	c := outsider(t, original, "")
	_, err := c.Exec("VACUUM INTO ?", path)
	must(t, errors.Join(err, c.close()))

	db := open(t, path)
	must(t, outsider(t, path, "SELECT * FROM records").close()) // the last user would delete the log
	must(t, db.WriteAhead(t.Context(), insert("a", 1), func() {}))
	flushed, err := db.file.writer.flusher.log.(*os.File).Stat()
	must(t, err)
	written, err := os.Stat(path + "-wal")
	must(t, err)
	if !os.SameFile(flushed, written) {
		t.Error("the flushes go to a log that is no longer in use")
	}
}
