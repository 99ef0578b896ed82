package main

import "github.com/spf13/cobra"

func (a *app) clear() *cobra.Command {
	return a.evicting(&eviction{line: true}, "clear", "Evict a lock's holders and its whole line")
}
