package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/slicex"
)

func (a *app) evict() *cobra.Command {
	var host, id string
	cmd := &cobra.Command{
		Use:     "evict --host NAME | --client ID",
		Short:   "Evict a host or a client from every lock that it holds",
		Example: "  qlock clients\n  qlock evict --host worker-3",
		Args: func(cmd *cobra.Command, args []string) error {
			if (host == "") == (id == "") {
				return errors.New("give exactly one of --host NAME and --client ID, as qlock clients lists them")
			}
			return cobra.NoArgs(cmd, args)
		},
		RunE: a.connected(func(ctx context.Context, locks *core.Client, _ []string) error {
			found, err := locks.Clients(ctx, "")
			if err != nil && !report.IsUnreadable(err) {
				return err
			}
			found = slices.DeleteFunc(found, func(c core.ClientInfo) bool {
				return host != "" && c.Client.Host != host || id != "" && c.Client.ID != id
			})
			if len(found) == 0 {
				exit.Say("no such client holds a lock or waits for one")
				return cmp.Or(err, output(a, removed{}, printRemoved))
			}
			printClients(os.Stderr, slicex.Map(found, newClient))
			fmt.Fprintf(os.Stderr, "\nThis evicts %s from all locks. %s\n", report.Count(len(found), "client"), report.EvictionEffect)
			if err := a.askToGoAhead(ctx); err != nil {
				return err
			}
			// Only those that were shown: the host may be back, with new clients, by now.
			n, err := locks.EvictClients(ctx, "", func(who core.Identity) bool {
				return slices.ContainsFunc(found, func(c core.ClientInfo) bool { return c.Client.ID == who.ID })
			})
			return cmp.Or(err, output(a, removed(n), printRemoved))
		}),
	}
	cmd.Flags().StringVar(&host, "host", "", "evict the clients on the host with this `name`")
	cmd.Flags().StringVar(&id, "client", "", "evict the client with this `id`")
	a.addYesFlag(cmd)
	return cmd
}
