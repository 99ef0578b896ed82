package main

import (
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
)

type migrated struct {
	Database string `json:"database"`
}

func (a *app) migrate() *cobra.Command {
	return &cobra.Command{
		Use:     "migrate",
		Short:   "Create the tables of a SQL store, unless it has them",
		Example: "  qlock migrate --store postgres://app@localhost/app\n  qlock migrate --store sqlite:locks.db",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.started = true
			name, err := a.Migrate(cmd.Context())
			if err != nil {
				return exit.OrInterruption(cmd.Context(), err)
			}
			return output(a, migrated{name}, func(w io.Writer, m migrated) {
				fmt.Fprintf(w, "The tables in %s are up to date.\n", a.explain(m.Database))
			})
		},
	}
}
