package userdb

import (
	"embed"
	"fmt"
	"strings"
)

// Version is that of the tables' layout. A released file in schema/ never changes.
const Version = 1

//go:embed schema/*.sql
var schemas embed.FS

// Dialect is what differs between the databases.
type Dialect struct {
	Name string
	// LongestValue is the most bytes that one statement may carry. With HasParts, the
	// rest of a longer value goes to the table of parts.
	LongestValue int
	HasParts     bool
	// MarkSession is an expression for the session's number, given as the parameter, and
	// LockSession a statement that goes first. Each sees to it that a session's rows are
	// numbered in the order of their commits.
	MarkSession, LockSession string
	// OwnName is a query for the name of the database.
	OwnName string
	// HasOneWriter means that a transaction which writes keeps all others from writing.
	HasOneWriter bool

	// insertNew is the form of an insert that passes over a row whose key is taken.
	insertNew string
	// byKey follows a table that is changed by its primary key.
	byKey string
	// tuning begins the transaction that each of our own steps runs in, if they need one.
	tuning string
	// findTables gives one row if the tables exist, with what qualifies their names.
	findTables string
}

// The dialects.
var (
	Postgres = &Dialect{
		OwnName: "SELECT current_database() || '.' || current_schema()",
		Name:    "postgres", LongestValue: 500 << 20, insertNew: "INSERT INTO %s ON CONFLICT DO NOTHING",
		// The trigger in schema/1-postgres.sql reads this setting at the commit.
		MarkSession: `(SELECT s FROM (VALUES (?::bigint)) v(s) WHERE set_config('sagabus.sessions',
			(coalesce(nullif(current_setting('sagabus.sessions', true), ''), '0')::bigint | (1::bigint << (s & 63)::int))::text, true) <> '')`,
		// The tables swing between empty and huge faster than their statistics follow, so
		// plans are pinned to indexes. A lost lease or deletion only repeats a send, so they
		// need no flush. A process that freezes within a step must not keep its locks.
		tuning: `SELECT set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
			set_config('enable_sort', 'off', true), set_config('jit', 'off', true), set_config('synchronous_commit', 'off', true),
			set_config('idle_in_transaction_session_timeout', '10s', true)`,
		findTables: `SELECT relnamespace::regnamespace::text || '.' FROM pg_class WHERE oid = to_regclass('sagabus_outbox_state')`,
	}
	MySQL = &Dialect{
		OwnName: "SELECT DATABASE()",
		// max_allowed_packet is 16 MiB by default, and less on some hosts.
		Name: "mysql", LongestValue: 1 << 20, HasParts: true, insertNew: "INSERT IGNORE INTO %s", MarkSession: "?",
		LockSession: `INSERT INTO {sessions} (session, used_at) VALUES (?, ?) ON DUPLICATE KEY UPDATE used_at = VALUES(used_at)`,
		// A scan would wait for the rows of every transaction that is still open.
		byKey: " FORCE INDEX (PRIMARY)",
		findTables: "SELECT CONCAT('`', REPLACE(table_schema, '`', '``'), '`.') FROM information_schema.tables " +
			"WHERE table_schema = DATABASE() AND table_name = 'sagabus_outbox_state'",
	}
	SQLite = &Dialect{
		OwnName: "SELECT file FROM pragma_database_list WHERE name = 'main'",
		Name:    "sqlite", LongestValue: 900 << 20, HasOneWriter: true, insertNew: "INSERT INTO %s ON CONFLICT DO NOTHING", MarkSession: "?",
		findTables: `SELECT '' FROM sqlite_master WHERE name = 'sagabus_outbox_state'`,
	}
)

// Script returns the SQL that makes the tables. It may be run more than once.
func (d *Dialect) Script() string {
	script, _ := schemas.ReadFile("schema/1-" + d.Name + ".sql") // it is embedded
	return strings.ReplaceAll(string(script), "\r\n", "\n")
}

// InsertNew returns an insert that changes nothing if the key is taken. If another
// transaction is inserting the same key, it waits for that one's outcome.
func (d *Dialect) InsertNew(tableAndValues string) string {
	return fmt.Sprintf(d.insertNew, tableAndValues)
}

// Update returns the start of an update that names its rows by their primary key.
func (d *Dialect) Update(table string) string { return "UPDATE " + table + d.byKey }

// Delete returns the start of a deletion that names its rows by their primary key.
func (d *Dialect) Delete(table string) string {
	if d.byKey == "" {
		return "DELETE FROM " + table
	}
	return "DELETE " + table + " FROM " + table + d.byKey
}

// OneOf returns a condition that follows a column, and its parameters. The values are
// numbers or UUIDs, and there is at least one.
func OneOf[T int64 | string](d *Dialect, values []T) (condition string, args []any) {
	if d != Postgres {
		for _, value := range values {
			args = append(args, value)
		}
		return " IN (?" + strings.Repeat(",?", len(values)-1) + ")", args
	}
	// As text, since not every driver passes a slice.
	kind := "bigint"
	if _, isText := any(values[0]).(string); isText {
		kind = "uuid"
	}
	return " = ANY (?::text::" + kind + "[])", []any{"{" + strings.ReplaceAll(strings.Trim(fmt.Sprint(values), "[]"), " ", ",") + "}"}
}
