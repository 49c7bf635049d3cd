//go:build linux || darwin

package sqlitedb

import (
	"fmt"
	"strings"
	"syscall"
	"testing"
)

// A limit on file size stands in for the full disk. It binds a whole process,
// so the test runs in a child.
func TestAFullDiskFailsWritesLosesNothingAndPasses(t *testing.T) {
	if childPath == "" {
		if output, err := child(t, newPath(t)).Output(); err != nil {
			t.Fatalf("%v\n%s", err, output)
		}
		return
	}
	db := open(t, childPath)
	var roomy syscall.Rlimit
	must(t, syscall.Getrlimit(syscall.RLIMIT_FSIZE, &roomy))
	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &syscall.Rlimit{Cur: 1 << 20, Max: roomy.Max}))

	got := together(db,
		&request{ctx: t.Context(), durability: Durable, apply: insert("huge", 2<<20)},
		&request{ctx: t.Context(), durability: Durable, apply: insert("small", 1)},
	)
	if got[0] == nil || got[1] != nil {
		t.Fatalf("a huge and a small write gave %v", got)
	}
	stored, failed := 1, 0
	for i := range 60 {
		switch err := db.Write(t.Context(), Durable, insert(fmt.Sprint(i), 100<<10)); {
		case err == nil:
			stored++
		case strings.Contains(err.Error(), "free space"):
			failed++
		default:
			t.Fatal(err)
		}
	}
	if n := query[int](t, db, `SELECT count(*) FROM records`); n != stored || failed == 0 {
		t.Fatalf("%d rows after %d confirmed and %d failed writes", n, stored, failed)
	}

	must(t, syscall.Setrlimit(syscall.RLIMIT_FSIZE, &roomy))
	must(t, db.Write(t.Context(), Durable, insert("huge", 2<<20)))
	must(t, db.Close())
	db = open(t, childPath)
	if n, health := query[int](t, db, `SELECT count(*) FROM records`), query[string](t, db, `PRAGMA integrity_check`); n != stored+1 || health != "ok" {
		t.Errorf("%d rows, want %d; integrity: %s", n, stored+1, health)
	}
}
