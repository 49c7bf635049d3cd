package postgres_test

import (
	"testing"

	"github.com/sagabus/sagabus/test/testserver/postgres"
)

func TestADatabaseOutlivesARestartAndIsReachedThroughPgBouncer(t *testing.T) {
	server := postgres.Start(t)
	url := server.NewDatabase(t)
	postgres.Do(t, url, "CREATE TABLE kept AS SELECT 42")
	server.Restart()
	if got := postgres.Do(t, server.Bouncer(t, url), "TABLE kept"); got != "42" {
		t.Errorf("the table holds %q", got)
	}
	if _, err := postgres.Try(server.NewDatabase(t), "TABLE kept"); err == nil {
		t.Error("a new database has the table of another")
	}
}
