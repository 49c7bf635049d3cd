package main

import (
	"testing"

	"github.com/sagabus/sagabus/outbox"
)

func TestTheOutboxSQLIsWhatOpenRuns(t *testing.T) {
	dir := t.TempDir()
	for dialect, want := range map[string]string{"Postgres": outbox.Postgres(nil).Schema(), "mariadb": outbox.MySQL(nil).Schema(), "sqlite": outbox.SQLite(nil).Schema()} {
		if got := says(t, dir, 0, "outbox-sql "+dialect, "sagabus_inbox"); got != want {
			t.Errorf("%s: got\n%s", dialect, got)
		}
	}
	says(t, dir, 2, "outbox-sql oracle", "pass postgres, mysql or sqlite")
}
