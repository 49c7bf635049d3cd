package sqlitedb

import (
	"fmt"
	"testing"

	"modernc.org/sqlite"
)

func TestTheWriterRegainsTheCacheThatAnotherDatabaseTook(t *testing.T) {
	const cacheMiB = cacheKiB >> 10
	db := open(t, newPath(t))
	grow := func(name string, mebibytes int) {
		for i := range mebibytes {
			must(t, db.Write(t.Context(), Volatile, insert(fmt.Sprint(name, i), 1<<20)))
		}
	}
	cachedMiB := func() (bytes int) {
		must(t, db.Write(t.Context(), Volatile, func(c *Conn) (err error) {
			bytes, _, err = c.conn.(sqlite.DBStatus).Status(sqlite.DBStatusCacheUsed, false)
			return err
		}))
		return bytes >> 20
	}
	grow("before", cacheMiB+4)
	other := outsider(t, newPath(t), "CREATE TABLE own (data BLOB)")
	defer other.close()
	for range cacheMiB + 8 {
		must(t, other.script("INSERT INTO own VALUES (randomblob(1 << 20))"))
	}
	if left := cachedMiB(); left > 1 {
		t.Fatalf("the writer kept %d MiB: if SQLite no longer shares its cache, remove regainCache", left)
	}
	grow("after", 2*cacheMiB+8)
	if got := cachedMiB(); got < cacheMiB*3/4 {
		t.Errorf("the writer caches %d MiB of its %d", got, cacheMiB)
	}
}
