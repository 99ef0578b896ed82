package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
	"github.com/queuedlock/qlock/internal/slicex"
)

func (a *app) ls() *cobra.Command {
	cmd := &cobra.Command{
		Use:     "ls [START]",
		Short:   "List the locks in use: halted names, then the longest lines",
		Example: "  qlock ls\n  qlock ls account:",
		Args:    cobra.MaximumNArgs(1), ValidArgsFunction: a.completeAnyName,
	}
	limit := a.maxFlag(cmd, 50)
	cmd.RunE = a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
		list, err := listLocks(ctx, locks, cmp.Or(args...), limit())
		if err != nil {
			return err
		}
		return output(a, list, printList)
	})
	return cmd
}

// maxFlag adds --max. A script gets everything unless it asks for less.
func (a *app) maxFlag(cmd *cobra.Command, rows uint16) func() int {
	cmd.Flags().Uint16Var(&rows, "max", rows, "show at most `n` rows; 0, as with --json, shows all")
	return func() int {
		if a.json && !cmd.Flags().Changed("max") {
			return 0
		}
		return int(rows)
	}
}

func listLocks(ctx context.Context, locks *core.Client, start string, limit int) (report.List, error) {
	ranking := report.Ranking{Max: limit}
	for lock, err := range report.Survey(ctx, locks, start) {
		if err != nil {
			return report.List{}, err
		}
		ranking.Add(lock)
	}
	list := ranking.List()
	// Any name shows a quarantine. An ACL may forbid this one, which is no reason to fail.
	if info, err := locks.Inspect(ctx, cmp.Or(start, "ls")); err == nil {
		list.NoteQuarantine(report.NewLock(info))
	}
	return list, nil
}

func printList(w io.Writer, list report.List) {
	if warning := list.Warning(); warning != "" {
		defer fmt.Fprintln(w, warning)
	}
	if list.Total == 0 {
		fmt.Fprintln(w, "No locks are in use.")
		return
	}
	var rows [][]string
	for _, l := range list.Locks {
		var who, age, left string
		if h := l.Holder; h != nil {
			who, age, left = h.Who(), h.Age(), h.Left()
		}
		if l.WaitsFor != "" {
			who = "none: the line waits for " + report.Text(l.WaitsFor)
		}
		if l.Holding > 1 {
			who += " and " + report.Number(l.Holding-1) + " more"
		}
		rows = append(rows, []string{
			report.Text(l.Name), status(l), report.Number(l.Waiting), report.Number(l.Parked), age, left, who, ordered(l), report.Message(l.Error),
		})
	}
	table(w, []string{"LOCK", "STATUS", "WAITING", "PARKED", "HELD", "LEFT", "HOLDER", "ORDERED JOBS", "ERROR"}, rows)
	printRest(w, list.Total, len(rows))
	if list.Halted > 0 {
		fmt.Fprintf(w, "Halted: %s. qlock show NAME says how to go on.\n", report.Count(list.Halted, "name"))
	}
}

// status also names a halt or a pause while the lock is in use.
func status(l report.Lock) string { return strings.Join(l.Statuses(), ", ") }

func ordered(l report.Lock) string {
	return strings.Join(slicex.Map(l.Sequences, report.Sequence.Brief), "; ")
}
