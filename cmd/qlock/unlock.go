package main

import (
	"github.com/spf13/cobra"
)

func (a *app) unlock() *cobra.Command {
	e := &eviction{}
	cmd := a.evicting(e, "unlock", "Evict a lock's holders, so that the next in line is served")
	cmd.Flags().Int64Var(&e.token, "token", 0, "evict only the holder with this fencing `token`, which show lists")
	return cmd
}
