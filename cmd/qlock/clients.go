package main

import (
	"cmp"
	"context"
	"fmt"
	"io"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/slicex"
)

type client struct {
	report.Client
	Holding int  `json:"holding"`
	Waiting int  `json:"waiting"`
	Zombie  bool `json:"zombie"`
}

func newClient(c core.ClientInfo) client {
	return client{report.Client(c.Client), c.Holding, c.Waiting, c.Zombie}
}

func (a *app) clients() *cobra.Command {
	return &cobra.Command{
		Use:   "clients [START]",
		Short: "List the processes that hold locks or wait for them",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			found, err := locks.Clients(ctx, cmp.Or(args...))
			if err != nil && !report.IsUnreadable(err) {
				return err
			}
			clients := slicex.Map(found, newClient)
			return cmp.Or(err, output(a, clients, printClients)) // an unreadable lock hides no others
		}),
	}
}

func printClients(w io.Writer, clients []client) {
	if len(clients) == 0 {
		fmt.Fprintln(w, "No client holds a lock or waits for one.")
		return
	}
	var rows [][]string
	for _, c := range clients {
		status := "alive"
		if c.Zombie {
			status = "not renewing"
		}
		rows = append(rows, []string{c.String(), status, report.Number(c.Holding), report.Number(c.Waiting), report.Text(c.ID)})
	}
	table(w, []string{"CLIENT", "STATUS", "HOLDING", "WAITING", "ID"}, rows)
}
