package main

import (
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

// planRows is how many locks a question lists.
const planRows = 20

type removed struct {
	Locks   int `json:"locks"`
	Holders int `json:"holders"`
	Waiters int `json:"waiters"`
}

func printRemoved(w io.Writer, r removed) {
	fmt.Fprintf(w, "Removed %s and %s from %s.\n", report.Count(r.Holders, "holder"), report.Count(r.Waiters, "waiter"), report.Count(r.Locks, "lock"))
}

func (a *app) sweep() *cobra.Command {
	return &cobra.Command{
		Use:   "sweep [START]",
		Short: "Remove the requests whose time has run out, and no live one",
		Args:  cobra.MaximumNArgs(1), ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			n, err := locks.Sweep(ctx, optional(args))
			return cmp.Or(err, output(a, removed(n), printRemoved))
		}),
	}
}

func (a *app) unlock() *cobra.Command {
	return a.evicting(&eviction{}, "unlock", "Evict a lock's holders, so that the next in line is served")
}

func (a *app) clear() *cobra.Command {
	return a.evicting(&eviction{line: true}, "clear", "Evict a lock's holders and its whole line")
}

// eviction is one use of unlock or, if line is set, of clear.
type eviction struct {
	line     bool
	start    string
	all, yes bool
}

func (a *app) evicting(e *eviction, verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " NAME | --starting TEXT | --all", Short: short,
		Example: fmt.Sprintf("  qlock %[1]s account:7\n  qlock %[1]s --starting account: --yes", verb),
		Args:    e.checkArgs, ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			plan, err := e.plan(ctx, locks, args)
			if err != nil {
				return err
			}
			if plan.Total > 0 {
				if err := e.confirm(ctx, plan); err != nil {
					return err
				}
			}
			n, err := e.apply(ctx, locks, plan.Locks)
			return cmp.Or(err, output(a, n, printRemoved)) // after an error too, for the part that is done
		}),
	}
	cmd.Flags().StringVar(&e.start, "starting", "", "act on every lock whose name starts with `text`")
	cmd.Flags().BoolVar(&e.all, "all", false, "act on every lock")
	cmd.Flags().BoolVarP(&e.yes, "yes", "y", false, "do not ask")
	return cmd
}

func (e *eviction) checkArgs(cmd *cobra.Command, args []string) error {
	targets := len(args)
	if cmd.Flags().Changed("starting") {
		if targets++; e.start == "" { // an unset shell variable must not select everything
			return errors.New("--starting is empty: for every lock, say --all")
		}
	}
	if e.all {
		targets++
	}
	if targets != 1 {
		return errors.New("give exactly one of a lock's name, --starting TEXT and --all")
	}
	return nil
}

// plan finds the locks to act on. No other is touched, whatever appears while
// the person thinks.
func (e *eviction) plan(ctx context.Context, locks *core.Client, args []string) (report.List, error) {
	var plan report.Ranking
	consider := func(lock report.Lock) {
		if lock.Holding > 0 || e.line && lock.InLine() > 0 {
			plan.Add(lock)
		}
	}
	if len(args) == 1 {
		info, err := locks.Inspect(ctx, args[0])
		consider(report.NewLock(info))
		return plan.List(), err
	}
	for lock, err := range report.Scan(ctx, locks, e.start) {
		if err != nil {
			return report.List{}, err
		}
		if lock.Status == report.Unreadable {
			say("%s is left alone: %s", report.Text(lock.Name), report.Message(lock.Error))
		}
		consider(lock)
	}
	return plan.List(), nil
}

func (e *eviction) confirm(ctx context.Context, plan report.List) error {
	plan.Locks = plan.Locks[:min(len(plan.Locks), planRows)]
	printList(os.Stderr, plan)
	victims, effect := report.Count(plan.Holding, "holder"), "The next in line starts at once, maybe before the evicted work has stopped."
	if e.line {
		victims += " and " + report.Count(plan.Waiting+plan.Parked, "waiter")
		effect = "Waiting calls fail. Jobs come back and line up anew."
	}
	fmt.Fprintf(os.Stderr, "\nThis evicts %s from %s. %s\n", victims, report.Count(plan.Total, "lock"), effect)
	if e.yes {
		return nil
	}
	fmt.Fprint(os.Stderr, "Go ahead? [y/N] ")
	answers := make(chan string, 1)
	go func() {
		line, _ := bufio.NewReader(os.Stdin).ReadString('\n')
		answers <- strings.ToLower(strings.TrimSpace(line))
	}()
	select {
	case answer := <-answers:
		if answer != "y" && answer != "yes" {
			return errors.New("nothing was changed: answer y, or pass --yes")
		}
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (e *eviction) apply(ctx context.Context, locks *core.Client, plan []report.Lock) (total removed, _ error) {
	for _, lock := range plan {
		n, err := e.evict(ctx, locks, lock)
		if n.Holders+n.Waiters > 0 {
			total = removed{total.Locks + 1, total.Holders + n.Holders, total.Waiters + n.Waiters}
		}
		if err != nil {
			return total, err
		}
	}
	return total, nil
}

func (e *eviction) evict(ctx context.Context, locks *core.Client, lock report.Lock) (n core.Removed, err error) {
	if e.line {
		return locks.Clear(ctx, lock.Name)
	}
	if !e.yes { // the answer was about the holder that was shown
		now, err := locks.Inspect(ctx, lock.Name)
		if err != nil {
			return n, err
		}
		if report.NewLock(now).Token() != lock.Token() {
			say("%s has changed hands meanwhile, and is left alone", report.Text(lock.Name))
			return n, nil
		}
	}
	n.Holders, err = locks.ForceUnlock(ctx, lock.Name)
	return n, err
}
