package main

import (
	"cmp"
	"context"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
)

func (a *app) sweep() *cobra.Command {
	return &cobra.Command{
		Use:   "sweep [START]",
		Short: "Remove the requests whose time has run out, and no live one",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			n, err := locks.Sweep(ctx, cmp.Or(args...))
			return cmp.Or(err, output(a, removed(n), printRemoved))
		}),
	}
}
