package sqlitedb

import (
	"testing"

	"modernc.org/sqlite"
)

func TestTheWriterRegainsTheCacheThatAnotherConnectionTook(t *testing.T) {
	const pages, scan = cacheKiB / 4, `SELECT sum(version) FROM records`
	path := newPath(t)
	db := open(t, path)
	// Each call returns the share of the cache in use, and forces a checkpoint before the next.
	write := func(statement string, args ...any) (percent int) {
		must(t, db.Write(t.Context(), Volatile, func(c *Conn) error {
			db.file.writer.tx.needsRoom = true
			if _, err := c.Exec(statement, args...); err != nil {
				return err
			}
			bytes, _, err := c.conn.(sqlite.DBStatus).Status(sqlite.DBStatusCacheUsed, false)
			percent = 100 * bytes / (cacheKiB << 10)
			return err
		}))
		return percent
	}
	write(`WITH n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
		INSERT INTO records SELECT i, 1, zeroblob(3000) FROM n`, pages*5/4)
	write(`SELECT 1`)
	defer outsider(t, path, scan).close()
	if left := write(`SELECT 1`); left > 10 {
		t.Fatalf("the writer kept %d%% of its cache: if SQLite no longer shares it, remove regainCache", left)
	}
	write(scan)
	if got := write(scan); got < 90 {
		t.Errorf("the writer uses %d%% of its cache", got)
	}
}
