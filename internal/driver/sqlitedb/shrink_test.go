package sqlitedb

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"testing"
	"time"
)

const peakMiB, smallFile = 12, 2 << 20

// peak fills the file and deletes all but its last row, which lies at the file's end.
func peak(t *testing.T, db *DB, last string) {
	t.Helper()
	for i := range peakMiB {
		must(t, db.Write(t.Context(), Volatile, insert(fmt.Sprint("peak", i), 1<<20)))
	}
	must(t, db.Write(t.Context(), Volatile, insert(last, 100<<10)))
	must(t, db.Write(t.Context(), Durable, func(c *Conn) error { return c.script("DELETE FROM records WHERE path LIKE 'peak%'") }))
	if db.Size() < peakMiB<<20 {
		t.Fatalf("the peak left only %d bytes", db.Size())
	}
}

func awaitSmall(t *testing.T, db *DB) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); db.Size() > smallFile; time.Sleep(20 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("the file and its log still take %d bytes", db.Size())
		}
	}
}

func wantWhole(t *testing.T, db *DB, rows int) {
	t.Helper()
	if n, health := query[int](t, db, `SELECT count(*) FROM records`), query[string](t, db, `PRAGMA integrity_check`); n != rows || health != "ok" {
		t.Errorf("%d rows, want %d; integrity: %s", n, rows, health)
	}
}

// keepWriting adds rows until stop is called, which returns their number.
func keepWriting(t *testing.T, db *DB, pause time.Duration) (stop func() int) {
	ctx, cancel := context.WithCancel(t.Context())
	var writing sync.WaitGroup
	rows := 0
	writing.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(pause) {
			if err := db.Write(t.Context(), Durable, insert(fmt.Sprint("live", rows), 10)); err != nil {
				t.Error(err)
				return
			}
			rows++
		}
	})
	return func() int {
		cancel()
		writing.Wait()
		return rows
	}
}

// openOld opens a file as the first release made it.
func openOld(t *testing.T) *DB {
	path := newPath(t)
	must(t, outsider(t, path, fmt.Sprintf("PRAGMA journal_mode = WAL; %s PRAGMA application_id = %d; PRAGMA user_version = 1", schema, applicationID)).close())
	return open(t, path)
}

func TestANewFileGivesSpaceBackWhileItIsInUse(t *testing.T) {
	t.Parallel()
	db := open(t, newPath(t))
	peak(t, db, "kept")
	stop := keepWriting(t, db, 200*time.Millisecond)
	awaitSmall(t, db)
	wantWhole(t, db, 1+stop())
}

func TestAnOldFileIsCompactedWhileItIsInUseAndThenShrinksByItself(t *testing.T) {
	t.Parallel()
	db := openOld(t)
	peak(t, db, "first")
	if free, _ := db.file.pages(t.Context()); free != 0 {
		t.Errorf("an old file offers %d pages that it cannot give back", free)
	}
	stop := keepWriting(t, db, time.Millisecond)
	err := db.Compact(t.Context())
	size, rows := db.Size(), stop()
	if must(t, err); size > smallFile {
		t.Errorf("the compacted file takes %d bytes", size)
	}
	peak(t, db, "second")
	awaitSmall(t, db)
	wantWhole(t, db, 2+rows)
}

func TestACompactionThatIsInterruptedChangesNothing(t *testing.T) {
	db := openOld(t)
	must(t, db.Write(t.Context(), Durable, insert("kept", 1)))
	holder := outsider(t, db.file.path, "BEGIN IMMEDIATE")
	ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
	defer cancel()
	if err := db.Compact(ctx); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	must(t, holder.close())
	must(t, db.Write(t.Context(), Durable, insert("next", 1)))
	wantWhole(t, db, 2)
}
