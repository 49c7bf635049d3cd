package postgres_test

import (
	"fmt"
	"regexp"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/sagabus/sagabus/backend"
	"github.com/sagabus/sagabus/internal/driver/drivers"
	"github.com/sagabus/sagabus/internal/driver/pgdb"
	pgtest "github.com/sagabus/sagabus/test/testserver/postgres"
)

func refusal(t *testing.T, url string, opts ...backend.Option) error {
	b, err := backend.Open(t.Context(), url, append(opts, logged(t))...)
	if err == nil {
		must(t, b.Close())
	}
	return err
}

func warnings(t *testing.T, url string) string {
	found, err := openQueues(t, url).(drivers.Adviser).Warnings(t.Context())
	must(t, err)
	return strings.Join(found, "\n")
}

func TestSchema(t *testing.T) {
	onOneServer(t, map[string]func(*testing.T, string){
		"twenty processes start together": func(t *testing.T, url string) {
			var starts sync.WaitGroup
			for range 20 {
				starts.Go(func() {
					if err := refusal(t, apart(url)+"&default_transaction_isolation=serializable"); err != nil {
						t.Error(err)
					}
				})
			}
			starts.Wait()
			expectValue(t, url, `SELECT string_agg(tablename, ' ' ORDER BY tablename) FROM pg_tables WHERE schemaname = 'sagabus'`,
				"blobs chunks messages migrations queues records")
		},

		"a newer schema is refused": func(t *testing.T, url string) {
			must(t, refusal(t, url))
			pgtest.Do(t, url, `INSERT INTO sagabus.migrations VALUES (99)`)
			expectError(t, refusal(t, url), "version 99", "upgrade Sagabus")
		},

		"another program's schema is refused": func(t *testing.T, url string) {
			pgtest.Do(t, url, `CREATE TABLE public.migrations (name text)`)
			expectError(t, refusal(t, url+"&schema=public"), "another program's tables", "schema=NAME")
		},

		"a back end that may not create needs the migration first": func(t *testing.T, url string) {
			expectError(t, refusal(t, url, backend.WithoutCreate()), "sagabus migrate")
			_, err := pgdb.Migrate(t.Context(), url)
			must(t, err)
			must(t, refusal(t, url, backend.WithoutCreate()))
		},

		"a role with no DDL rights runs everything, once it is given what the errors name": func(t *testing.T, url string) {
			pgtest.Do(t, url, `CREATE ROLE limited LOGIN`)
			limited := strings.Replace(url, "postgres@", "limited@", 1)
			expectError(t, refusal(t, limited), "may not set up the schema", "sagabus migrate --print")
			script, err := pgdb.Script("")
			must(t, err)
			pgtest.Do(t, url, script+script)
			pgtest.Do(t, url, regexp.MustCompile(`GRANT .*`).FindString(fmt.Sprint(refusal(t, limited))))
			s := openShop(t, open(t, limited), nil)
			s.place(3)
			s.finish()
			pgtest.Do(t, limited, `SELECT sagabus.send('other', 'any', '{}')`)

			if got := warnings(t, limited); strings.Contains(got, "rights") {
				t.Errorf("with all rights: %s", got)
			}
			pgtest.Do(t, url, `REVOKE DELETE ON sagabus.messages FROM limited`)
			if got := warnings(t, limited); !strings.Contains(got, "lacks rights on messages") {
				t.Errorf("with a right missing: %s", got)
			}
		},

		"a server that does not flush, and an old transaction, are warned of": func(t *testing.T, url string) {
			if got := warnings(t, url); !strings.Contains(got, "fsync off") || strings.Contains(got, "vacuum") {
				t.Errorf("at first: %s", got)
			}
			old := begin(t, url)
			exec(t, old, `SELECT pg_current_xact_id()`)
			pgtest.Do(t, url, `DO $$ BEGIN FOR i IN 0..50000 LOOP PERFORM pg_current_xact_id(); COMMIT; END LOOP; END $$`)
			if got := warnings(t, url); !strings.Contains(got, fmt.Sprint("vacuum past the transaction of process ", old.Conn().PgConn().PID())) {
				t.Errorf("with an old transaction: %s", got)
			}
		},

		"a bad URL is explained, and its password stays secret": func(t *testing.T, url string) {
			_, place, _ := strings.Cut(url, "@")
			for bad, cure := range map[string]string{
				"postgres://u:hunter2/x@" + place:                   "%2F",
				"postgres://u:x@hunter2@" + place:                   "%40",
				"postgres://u:hunter2%zz@" + place:                  "cannot parse",
				"postgres://u:hunter2@" + place + "&sslmode=wrong":  "sslmode",
				"postgres://u:hunter2@" + place + "&schema=a-b":     "not a schema name",
				"postgres://u:hunter2@" + place:                     `role "u" does not exist`,
				"postgres://postgres:hunter2@" + place + "&shema=a": "shema",
			} {
				err := refusal(t, bad)
				if expectError(t, err, cure); strings.Contains(fmt.Sprint(err), "hunter2") {
					t.Errorf("the password shows in: %v", err)
				}
			}
		},
	})
}

func TestThePGVariablesNameTheServer(t *testing.T) {
	url := pgtest.Start(t, "fsync=off").NewDatabase(t)
	c, err := pgconn.ParseConfig(url)
	must(t, err)
	for name, value := range map[string]string{
		"SAGABUS_URL": ` "PostgreSQL://?schema=shop" `, "PGHOST": c.Host, "PGPORT": fmt.Sprint(c.Port), "PGUSER": c.User, "PGDATABASE": c.Database,
	} {
		t.Setenv(name, value)
	}
	b, err := backend.FromEnv(t.Context(), logged(t))
	must(t, err)
	must(t, b.Close())
	expectValue(t, url, `SELECT max(sagabus_version) FROM shop.migrations`, "1")
}
