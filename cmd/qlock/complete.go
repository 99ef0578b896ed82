package main

import (
	"context"
	"iter"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

// A shell stands still while it completes.
const (
	completionPatience = 2 * time.Second
	maxCompletions     = 500
)

// completeName offers the names of the locks in use as the first argument.
func (a *app) completeName(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, args, typed, report.Scan)
}

// completeAnyName also offers the names that have only ordered jobs.
func (a *app) completeAnyName(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return a.complete(cmd, args, typed, report.Survey)
}

type lister func(ctx context.Context, locks *core.Client, prefix string) iter.Seq2[report.Lock, error]

func (a *app) complete(cmd *cobra.Command, args []string, typed string, list lister) (names []string, _ cobra.ShellCompDirective) {
	if len(args) > 0 {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	ctx, cancel := context.WithTimeout(cmd.Context(), completionPatience)
	defer cancel()
	locks, disconnect, err := a.Connect(ctx)
	if err != nil {
		return nil, cobra.ShellCompDirectiveNoFileComp
	}
	defer disconnect()
	for lock, err := range list(ctx, locks, typed) {
		if err != nil || len(names) == maxCompletions {
			break
		}
		// Some shells' completion scripts expand what they are offered.
		if report.Text(lock.Name) == lock.Name && !strings.ContainsAny(lock.Name, "$`\\'\"<>;&|()") {
			names = append(names, lock.Name)
		}
	}
	slices.Sort(names)
	return slices.Compact(names), cobra.ShellCompDirectiveNoFileComp
}
