package sqlitedb

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	sqlite3 "modernc.org/sqlite/lib"
)

// compactPatience is how long Compact waits for a reader that holds the old pages.
const compactPatience = 30 * time.Second

// Size returns the bytes that the database and its log take on disk.
func (db *DB) Size() (bytes int64) {
	for _, path := range []string{db.file.path, db.file.path + "-wal"} {
		if info, err := os.Stat(path); err == nil {
			bytes += info.Size()
		}
	}
	return bytes
}

// Compact rewrites the database without its free space, in a form that shrinks by
// itself from then on. It is one transaction, so an interruption changes nothing.
// Other processes go on reading, and their writes wait until it is done.
func (db *DB) Compact(ctx context.Context) error {
	if err := db.check(ctx); err != nil {
		return err
	}
	if err := db.file.rewrite(ctx); err != nil {
		return db.explain(cmp.Or(ctx.Err(), err))
	}
	limited, cancel := context.WithTimeout(ctx, compactPatience)
	defer cancel()
	if err := whileLocked(limited, db.file.emptyLog); err != nil {
		return db.explain(fmt.Errorf("the data is compacted, but the file cannot get shorter during a long read such as a backup: %w", err))
	}
	return nil
}

// rewrite may give new row ids to the tables that have no id column. No driver keeps
// one from one statement to the next.
func (f *file) rewrite(ctx context.Context) error {
	c, err := f.connectAside()
	if err != nil {
		return err
	}
	t := f.newTransactor(c)
	err = whileLocked(ctx, func() error {
		if err := t.lineUp(); err != nil {
			return err
		}
		return c.scriptContext(ctx, "PRAGMA auto_vacuum = INCREMENTAL; VACUUM")
	})
	if hasCode(err, sqlite3.SQLITE_FULL) || hasCode(err, sqlite3.SQLITE_IOERR) {
		err = fmt.Errorf("%w; compacting needs room for a copy of the data beside the file, and for another in the folder for temporary files (TMPDIR)", err)
	}
	return errors.Join(err, t.close())
}

// Path returns the file's path, which is the same for all who hold the file.
func (db *DB) Path() string { return db.file.path }
