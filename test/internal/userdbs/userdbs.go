// Package userdbs opens the databases that a user of package outbox may have.
package userdbs

import (
	"database/sql"
	"path/filepath"
	"testing"

	_ "github.com/go-sql-driver/mysql" // the drivers that users bring
	_ "github.com/jackc/pgx/v5/stdlib"
	_ "modernc.org/sqlite"

	"github.com/sagabus/sagabus/outbox"
)

// Place is a database. It can be passed to another process.
type Place struct {
	// Driver is "pgx", "mysql" or "sqlite".
	Driver, Name string
}

// NewSQLite returns a new file, with the settings that the guide advises.
func NewSQLite(tb testing.TB) Place {
	return Place{"sqlite", filepath.Join(tb.TempDir(), "user.db") + "?_pragma=busy_timeout(10000)&_pragma=journal_mode(WAL)&_pragma=foreign_keys(1)&_txlock=immediate"}
}

// Open opens a pool that is closed when the test ends.
func (p Place) Open(tb testing.TB) *sql.DB {
	tb.Helper()
	db, err := sql.Open(p.Driver, p.Name)
	if err != nil {
		tb.Fatal(err)
	}
	db.SetMaxIdleConns(8)
	tb.Cleanup(func() { db.Close() })
	return db
}

// Database gives a pool of the place its dialect.
func (p Place) Database(db *sql.DB) outbox.Database[*sql.Tx] {
	switch p.Driver {
	case "pgx":
		return outbox.Postgres(db)
	case "mysql":
		return outbox.MySQL(db)
	}
	return outbox.SQLite(db)
}
