package main

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/driver/pgdb"
	"github.com/sagabus/sagabus/internal/interop/settings"
	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) migrate() *cobra.Command {
	var onlyPrint bool
	cmd := &cobra.Command{
		Use: "migrate", Short: "Create or upgrade the schema in PostgreSQL", Args: cobra.NoArgs,
		Long: `Create or upgrade the schema in PostgreSQL.

A service does this itself when it starts. Run it ahead of time, as a role that may
create tables, if the services' role may not. It is safe to repeat.`,
		Example: "  sagabus migrate --url postgres://owner@db/shop\n  sagabus migrate --print > sagabus.sql",
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.hasStarted = true
			urls, err := a.postgresURLs()
			switch {
			case err != nil:
				return err
			case onlyPrint:
				return printMigrations(urls)
			case len(urls) == 0:
				return fmt.Errorf("%w: only PostgreSQL needs migrating: pass --url postgres://… or set SAGABUS_URL", inspect.ErrInvalid)
			}
			done := make([]pgdb.Migration, len(urls))
			for i, url := range urls {
				if done[i], err = pgdb.Migrate(cmd.Context(), url); err != nil {
					return err
				}
			}
			return a.print(done, func(p page) {
				for _, m := range done {
					if m.From == m.To {
						p.row(fmt.Sprintf("The schema %s is up to date, at version %d.", m.Schema, m.To))
					} else {
						p.row(fmt.Sprintf("The schema %s is now at version %d.", m.Schema, m.To))
					}
				}
			})
		},
	}
	cmd.Flags().BoolVar(&onlyPrint, "print", false, "print the SQL, and connect to nothing")
	return cmd
}

// postgresURLs returns those of the queues, the store and the blobs that are PostgreSQL's.
func (a *app) postgresURLs() (urls []string, err error) {
	s, err := settings.Load(".")
	if err != nil {
		return nil, err
	}
	for _, role := range [][2]string{{a.url, "SAGABUS_URL"}, {a.storeURL, "SAGABUS_STORE_URL"}, {a.blobURL, "SAGABUS_BLOB_URL"}} {
		scheme, rest, _ := strings.Cut(strings.Trim(cmp.Or(role[0], s.Get(role[1]).Value), " \t\r\n\"'"), "://")
		if url := "postgres://" + rest; slices.Contains(pgdb.Schemes, strings.ToLower(scheme)) && !slices.Contains(urls, url) {
			urls = append(urls, url)
		}
	}
	return urls, nil
}

func printMigrations(urls []string) error {
	schemas := make([]string, max(len(urls), 1)) // with no URL, the default schema
	for i, url := range urls {
		var err error
		if schemas[i], err = pgdb.SchemaOf(url); err != nil {
			return err
		}
	}
	for _, schema := range slices.Compact(schemas) {
		script, err := pgdb.Script(schema)
		if err == nil {
			_, err = fmt.Print(script)
		}
		if err != nil {
			return err
		}
	}
	return nil
}
