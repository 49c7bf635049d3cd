package sqlitedb

import (
	"fmt"
	"path/filepath"
	"testing"
)

// BenchmarkChurn shows what the ability to shrink costs a commit. Each commit adds 32
// rows of 600 bytes to a backlog of 3,200, and deletes the oldest 32.
func BenchmarkChurn(b *testing.B) {
	for _, kind := range []string{"NONE", "INCREMENTAL"} {
		b.Run("auto_vacuum="+kind, func(b *testing.B) {
			path := filepath.Join(b.TempDir(), "bus.db")
			c, err := connect(path)
			must(b, err)
			must(b, c.script(fmt.Sprintf("PRAGMA auto_vacuum = %s; %s PRAGMA application_id = %d", kind, schema, applicationID)))
			must(b, c.close())
			db, err := Open(b.Context(), "sqlite:"+path)
			must(b, err)
			defer db.Close()
			body, id := make([]byte, 600), 0
			commit := func() {
				must(b, db.Write(b.Context(), Durable, func(c *Conn) error {
					for range 32 {
						id++
						if _, err := c.Exec(`INSERT INTO messages VALUES (?1, 1, ?1, 0, 0, 0, ?2)`, id, body); err != nil {
							return err
						}
					}
					_, err := c.Exec(`DELETE FROM messages WHERE id <= ?`, id-3200)
					return err
				}))
			}
			for range 100 {
				commit()
			}
			must(b, db.file.emptyLog())
			before := db.Size()
			for range 100 {
				commit()
			}
			pages := float64(db.Size()-before) / frameBytes / 100
			for b.Loop() {
				commit()
			}
			b.ReportMetric(pages, "pages/commit")
		})
	}
}
