package main

import (
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/driver/userdb"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

var dialects = map[string]*userdb.Dialect{
	"postgres": userdb.Postgres, "postgresql": userdb.Postgres, "mysql": userdb.MySQL, "mariadb": userdb.MySQL, "sqlite": userdb.SQLite, "sqlite3": userdb.SQLite,
}

func (a *app) outboxSQL() *cobra.Command {
	return &cobra.Command{
		Use: "outbox-sql postgres|mysql|sqlite", Short: "Print the SQL that makes the outbox's tables in your own database", Args: cobra.ExactArgs(1),
		Long: `Print the SQL that makes the outbox's tables in your own database.

outbox.Open makes them itself if its role may. Otherwise add this SQL to your migrations.
It is safe to run twice. The command connects to nothing.`,
		Example: "  sagabus outbox-sql postgres > outbox.sql",
		RunE: func(_ *cobra.Command, args []string) error {
			a.hasStarted = true
			dialect := dialects[strings.ToLower(strings.TrimSpace(args[0]))]
			if dialect == nil {
				return fmt.Errorf("%w: the outbox has no dialect %.40q: pass postgres, mysql or sqlite", inspect.ErrInvalid, args[0])
			}
			_, err := fmt.Print(dialect.Script())
			return err
		},
	}
}
