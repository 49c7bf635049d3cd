package pgdb

import (
	"context"
	"embed"
	"errors"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/sagabus/sagabus/internal/driver/drivers"
)

//go:embed schema/*.sql
var schemaFiles embed.FS

// migrations lists the files that lead to each version of the schema. A released
// file never changes: a change is a new version.
var migrations = [][]string{
	{"1-tables", "1-changes", "1-reads", "1-blobs", "1-send"},
}

// byIndex pins a function's plans to index and row-address lookups. Queue tables
// swing between empty and huge faster than their statistics follow, and a plan
// made for an empty table would scan the huge one.
//
// The hot statements are in functions because the server keeps their plans, also
// behind a pooler that allows no prepared statements.
const byIndex = `SET enable_seqscan = off SET enable_bitmapscan = off SET enable_hashjoin = off SET enable_mergejoin = off
  SET enable_material = off SET jit = off SET plan_cache_mode = force_generic_plan`

// oldestServer is the first version with functions in standard SQL syntax.
const oldestServer = 14

// Script returns one statement that brings a schema from any older version, or
// from nothing, to this build's. Many may run it at once, and more than once.
func Script(schema string) (string, error) {
	schema, err := schemaName(schema)
	if err != nil {
		return "", err
	}
	var script strings.Builder
	script.WriteString(`DO $migration$
BEGIN
PERFORM pg_advisory_xact_lock(hashtextextended('sagabus migration of {name}', 0));
IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{name}') THEN
  CREATE SCHEMA {schema};
END IF;
IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{name}' AND tablename = 'migrations') THEN
  CREATE TABLE {schema}.migrations (sagabus_version int PRIMARY KEY, applied_at timestamptz NOT NULL DEFAULT now());
END IF;
`)
	for i, files := range migrations {
		fmt.Fprintf(&script, "\nIF NOT EXISTS (SELECT FROM {schema}.migrations WHERE sagabus_version = %d) THEN\n\n", i+1)
		for _, name := range files {
			text, err := schemaFiles.ReadFile("schema/" + name + ".sql")
			if err != nil {
				return "", err
			}
			fmt.Fprintf(&script, "%s\n", text)
		}
		fmt.Fprintf(&script, "INSERT INTO {schema}.migrations VALUES (%d);\nEND IF;\n", i+1)
	}
	script.WriteString("END $migration$;\n")
	return strings.NewReplacer("{schema}", quote(schema), "{name}", schema, "{by_index}", byIndex).Replace(script.String()), nil
}

// Migration tells the versions of a schema before and after [Migrate].
type Migration struct {
	Schema string `json:"schema"`
	From   int    `json:"from"`
	To     int    `json:"to"`
}

// Migrate brings the schema at a URL up to date.
func Migrate(ctx context.Context, url string) (Migration, error) {
	db, err := connect(ctx, url, drivers.Settings{})
	if err != nil {
		return Migration{}, err
	}
	defer db.close()
	from, err := db.prepare(ctx, true)
	return Migration{db.schema, from, len(migrations)}, err
}

// prepare makes sure that the schema has this build's version, and returns the
// one it had. It runs no DDL on a schema that is up to date.
func (db *database) prepare(ctx context.Context, mayCreate bool) (version int, err error) {
	var server int
	var exists bool
	err = db.Query(ctx, `SELECT current_setting('server_version_num')::int / 10000,
		EXISTS (SELECT FROM pg_tables WHERE schemaname = $1 AND tablename = 'migrations')`, []any{db.schema}, Into(&server, &exists))
	if err == nil && exists {
		err = db.Query(ctx, `SELECT coalesce(max(sagabus_version), 0) FROM {schema}.migrations`, nil, Into(&version))
	}
	switch {
	case hasCode(err, insufficientPrivilege):
		return 0, fmt.Errorf("%w; %s", err, db.grantAdvice())
	case hasCode(err, undefinedColumn):
		return 0, fmt.Errorf("the schema %s holds another program's tables: give Sagabus its own, with schema=NAME in the URL", db.schema)
	case err != nil:
		return 0, err
	case server < oldestServer:
		return 0, fmt.Errorf("the server is PostgreSQL %d, and Sagabus needs %d or later", server, oldestServer)
	case version > len(migrations):
		return 0, fmt.Errorf("the schema %s has version %d and this build knows up to %d: upgrade Sagabus", db.schema, version, len(migrations))
	case version == len(migrations):
		return version, nil
	case version == 0 && drivers.IsOnlyLooking(ctx):
		return 0, fmt.Errorf("the schema %s: %w", db.schema, drivers.ErrNotSetUp)
	case !mayCreate:
		return 0, fmt.Errorf("the schema %s is missing or out of date, and this back end may not create: run `sagabus migrate`", db.schema)
	}
	script, err := Script(db.schema)
	if err != nil {
		return 0, err
	}
	err = db.pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		_, err := conn.Conn().PgConn().Exec(ctx, begin+"; "+script+"COMMIT").ReadAll()
		return err
	})
	if hasCode(err, insufficientPrivilege) {
		return 0, fmt.Errorf("this role may not set up the schema %s: run `sagabus migrate` as one that may, or apply the SQL from `sagabus migrate --print`: %w", db.schema, err)
	}
	if err != nil {
		return 0, fmt.Errorf("setting up the schema %s: %w", db.schema, err)
	}
	return version, nil
}

func (db *database) grantAdvice() string {
	return fmt.Sprintf("as the schema's owner, run: GRANT USAGE ON SCHEMA %[1]s TO %[2]s; GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA %[1]s TO %[2]s; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA %[1]s TO %[2]s",
		quote(db.schema), quote(db.pool.Config().ConnConfig.User))
}

func quote(name string) string { return pgx.Identifier{name}.Sanitize() }

// The error codes of PostgreSQL that change what happens next.
const (
	uniqueViolation       = "23505"
	readOnlyTransaction   = "25006"
	deadlockDetected      = "40P01"
	insufficientPrivilege = "42501"
	undefinedColumn       = "42703"
)

// hasCode reports whether the server refused with a code, or with one of a class.
func hasCode(err error, code string) bool {
	refusal, isRefusal := errors.AsType[*pgconn.PgError](err)
	return isRefusal && strings.HasPrefix(refusal.Code, code)
}
