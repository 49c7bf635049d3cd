//go:build !sagabus_nosqlite

package backend

import (
	_ "github.com/sagabus/sagabus/claimcheck/sqlite" // built in
	"github.com/sagabus/sagabus/internal/driver/sqlitedb"
	_ "github.com/sagabus/sagabus/persistence/sqlite" // built in
	_ "github.com/sagabus/sagabus/transport/sqlite"   // built in
)

func describeSQLite(url string) string {
	path, _ := sqlitedb.Path(url) // opening reports a bad path
	return sqlitedb.Scheme + ":" + path
}
