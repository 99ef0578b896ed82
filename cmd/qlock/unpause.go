package main

import (
	"context"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
)

func (a *app) unpause() *cobra.Command {
	return &cobra.Command{
		Use:   "unpause NAME",
		Short: "Lift a lock's pause",
		Args:  cobra.ExactArgs(1), ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			return a.setPause(ctx, locks, args[0], 0)
		}),
	}
}
