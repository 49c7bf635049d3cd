package sqlitedb

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func open(t *testing.T, path string) *DB {
	t.Helper()
	db, err := Open(t.Context(), "sqlite:"+path)
	must(t, err)
	t.Cleanup(func() { must(t, db.Close()) })
	return db
}

func newPath(t *testing.T) string { return filepath.Join(t.TempDir(), "bus.db") }

func insert(key string, size int) func(*Conn) error {
	return func(c *Conn) error {
		_, err := c.Exec(`INSERT INTO records VALUES (?, 1, ?)`, key, make([]byte, size))
		return err
	}
}

func query[T any](t *testing.T, db *DB, sql string, args ...any) (result T) {
	t.Helper()
	must(t, db.Read(t.Context(), func(c *Conn) error {
		_, err := c.One(sql, args, &result)
		return err
	}))
	return result
}

// outsider runs statements on a connection that bypasses the shared writer.
func outsider(t *testing.T, path, statements string) *Conn {
	t.Helper()
	c, err := connect(path)
	must(t, err)
	must(t, c.script(statements))
	return c
}

func TestPath(t *testing.T) {
	here, err := os.Getwd()
	must(t, err)
	relative, absolute := filepath.Join(here, "a", "bus.db"), newPath(t)
	for url, want := range map[string]string{
		"sqlite:a/bus.db":     relative,
		"sqlite://a/bus.db":   relative,
		" SQLite: a/bus.db\n": relative,
		"sqlite:" + absolute:  absolute,
		"sqlite:///" + strings.TrimPrefix(filepath.ToSlash(absolute), "/"): absolute,
		"sqlite:": "", "sqlite://": "", "sqlite::memory:": "", "sqlite:data/": "", "redis://host": "", "bus.db": "",
	} {
		if got, err := Path(url); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q, %v; want %q", url, got, err, want)
		}
	}
}

func TestAnyPathIsJustAPath(t *testing.T) {
	name := "ñ #1 %41&.db?mode=memory"
	if filepath.Separator == '\\' {
		name = strings.ReplaceAll(name, "?", "")
	}
	path := filepath.Join(t.TempDir(), "new folder", "100%", name)
	open(t, path)
	if info, err := os.Stat(path); err != nil || info.Size() == 0 {
		t.Fatalf("no database at %q: %v", path, err)
	}
}

func TestOtherFilesAreRefusedAndLeftAlone(t *testing.T) {
	text := func(content string) func(string) {
		return func(path string) { must(t, os.WriteFile(path, []byte(content), 0o600)) }
	}
	for _, c := range []struct {
		want string
		make func(path string)
	}{
		{"folder", func(path string) { must(t, os.Mkdir(path, 0o700)) }},
		{"not a SQLite database", text("\n")},
		{"not a SQLite database", text("notes")},
		{"not a SQLite database", text(strings.Repeat("notes\n", 2000))},
		{"another program", func(path string) { must(t, outsider(t, path, "CREATE TABLE people (name)").close()) }},
		{"newer Sagabus", func(path string) {
			must(t, open(t, path).Close())
			must(t, outsider(t, path, "PRAGMA user_version = 2").close())
		}},
	} {
		path := newPath(t)
		c.make(path)
		before, _ := os.ReadFile(path)
		if _, err := Open(t.Context(), "sqlite:"+path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "bus.db") {
			t.Errorf("got %v, want %q and the path", err, c.want)
		}
		after, _ := os.ReadFile(path)
		if beside, _ := filepath.Glob(path + "-*"); !bytes.Equal(before, after) || len(beside) > 0 {
			t.Errorf("%s: the file changed, or %v was left", c.want, beside)
		}
	}
}

func TestUsersShareAWriterUntilTheLastCloses(t *testing.T) {
	path := newPath(t)
	first, second := open(t, path), open(t, path)
	if first.file != second.file {
		t.Error("one file has two writers")
	}
	must(t, errors.Join(first.Close(), first.Close()))
	if err := first.Write(t.Context(), Durable, insert("a", 1)); !errors.Is(err, ErrClosed) {
		t.Errorf("got %v, want ErrClosed", err)
	}
	must(t, second.Write(t.Context(), Durable, insert("a", 1)))
}

// arrive hands requests to the writer at one moment.
func arrive(db *DB, group ...*request) {
	w := db.file.writer
	for _, r := range group {
		r.done = make(chan error, 1)
	}
	w.mu.Lock()
	w.inbox = append(w.inbox, group...)
	w.mu.Unlock()
	w.signal()
}

// together also awaits their outcomes.
func together(db *DB, group ...*request) (outcomes []error) {
	arrive(db, group...)
	for _, r := range group {
		outcomes = append(outcomes, <-r.done)
	}
	return outcomes
}

func TestAFailedOrCancelledWriteSparesItsGroup(t *testing.T) {
	db, broken := open(t, newPath(t)), errors.New("broken")
	cancelled, cancel := context.WithCancel(t.Context())
	cancel()
	got := together(db,
		&request{ctx: t.Context(), apply: insert("a", 1)},
		&request{ctx: t.Context(), apply: func(c *Conn) error { return errors.Join(insert("b", 1)(c), broken) }},
		&request{ctx: cancelled, apply: insert("c", 1)},
		&request{ctx: t.Context(), apply: insert("d", 1)},
	)
	for i, want := range []error{nil, broken, context.Canceled, nil} {
		if !errors.Is(got[i], want) {
			t.Errorf("write %d: got %v, want %v", i, got[i], want)
		}
	}
	if keys := query[string](t, db, `SELECT group_concat(path ORDER BY path) FROM records`); keys != "a,d" {
		t.Errorf("stored %q", keys)
	}
}

func TestOneDurableWriteMakesItsGroupFlush(t *testing.T) {
	const normal, full = 1, 2
	db := open(t, newPath(t))
	for _, c := range []struct {
		neighbour Durability
		want      int
	}{{Durable, full}, {Volatile, normal}, {Durable, full}} {
		var level int
		must(t, errors.Join(together(db,
			&request{ctx: t.Context(), durability: Volatile, apply: func(c *Conn) error {
				_, err := c.One("PRAGMA synchronous", nil, &level)
				return err
			}},
			&request{ctx: t.Context(), durability: c.neighbour, apply: func(*Conn) error { return nil }},
		)...))
		if level != c.want {
			t.Errorf("synchronous is %d, want %d", level, c.want)
		}
	}
}

func TestManyVolatileWritesGoAheadOfAFlushButOnlyOnce(t *testing.T) {
	db := open(t, newPath(t))
	var levels string
	write := func(d Durability, before func()) *request {
		return &request{ctx: t.Context(), durability: d, apply: func(c *Conn) error {
			var level int
			before()
			_, err := c.One("PRAGMA synchronous", nil, &level)
			levels += map[int]string{1: "written ", 2: "flushed "}[level]
			return err
		}}
	}
	group := []*request{write(Durable, func() {})}
	for range minHeadStart {
		group = append(group, write(Volatile, func() { arrive(db, write(Volatile, func() {})) }))
	}
	must(t, errors.Join(together(db, group...)...))
	if want := strings.Repeat("written ", minHeadStart) + strings.Repeat("flushed ", 1+minHeadStart); levels != want {
		t.Errorf("got %q, want %q", levels, want)
	}
}

func TestAForeignLockHoldsBackOnlyWritesAndOnlyUntilTheirContextEnds(t *testing.T) {
	path := newPath(t)
	db := open(t, path)
	holder := outsider(t, path, "BEGIN IMMEDIATE")
	patient := make(chan error)
	go func() { patient <- db.Write(t.Context(), Durable, insert("patient", 1)) }()
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	defer cancel()
	if err := db.Write(ctx, Volatile, insert("hasty", 1)); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
	if n := query[int](t, db, `SELECT count(*) FROM records`); n != 0 {
		t.Errorf("%d rows were written under the lock", n)
	}
	must(t, errors.Join(holder.close(), <-patient))
	if keys := query[string](t, db, `SELECT group_concat(path) FROM records`); keys != "patient" {
		t.Errorf("stored %q", keys)
	}
}

func TestFilesStayFlatUnderChurn(t *testing.T) {
	const size = 1 << 20
	// The log is measured once a turn, and the machine's speed decides what a whole turn writes.
	for endsTurn, logLimit := range map[bool]int64{true: maxLogBytes + 2*size, false: maxLogBytes * 3 / 2} {
		path := newPath(t)
		db := open(t, path)
		for range 3 * maxLogBytes / size {
			must(t, db.Write(t.Context(), Volatile, insert("key", size)))
			must(t, db.Write(t.Context(), Volatile, func(c *Conn) error {
				if endsTurn {
					db.file.writer.tx.turnEnds = time.Time{}
				}
				return c.script("DELETE FROM records")
			}))
		}
		for file, limit := range map[string]int64{path: 2 * size, path + "-wal": logLimit} {
			info, err := os.Stat(file)
			must(t, err)
			if info.Size() > limit {
				t.Errorf("%s grew to %d bytes, and the limit is %d", file, info.Size(), limit)
			}
		}
	}
}
