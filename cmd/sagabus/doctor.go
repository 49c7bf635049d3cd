package main

import (
	"errors"
	"fmt"

	"github.com/spf13/cobra"

	"github.com/sagabus/sagabus/internal/ops/inspect"
)

func (a *app) doctor() *cobra.Command {
	var isStrict bool
	cmd := &cobra.Command{
		Use: "doctor", Short: "Check the connection, the permissions and the server's settings", Args: cobra.NoArgs,
		Long: `Check the connection, the permissions and the server's settings.

It tries what a service does, on a queue, a row and a blob of its own, and removes
them again. It exits with 1 if a check fails.`,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var checks []inspect.Check
			a.mayCreate = true
			if err := a.connect(cmd.Context()); err != nil {
				checks = []inspect.Check{{Name: "connection", Level: inspect.Failed, Detail: err.Error()}}
			} else {
				checks = a.inspector.Doctor(cmd.Context())
			}
			err := errors.Join(cmd.Context().Err(), a.print(checks, func(p page) {
				for _, c := range checks {
					p.row(c.Level, c.Name, c.Detail)
				}
			}))
			if n := inspect.CountWhere(checks, func(c inspect.Check) bool {
				return c.Level == inspect.Failed || isStrict && c.Level == inspect.Warning
			}); n > 0 && err == nil {
				return fmt.Errorf("%s did not pass", inspect.Count(n, "check"))
			}
			return err
		},
	}
	cmd.Flags().BoolVar(&isStrict, "strict", false, "exit with 1 for a warning too")
	return cmd
}
