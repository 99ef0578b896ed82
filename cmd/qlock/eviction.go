package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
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

// eviction is one use of unlock or, if line is set, of clear.
type eviction struct {
	line  bool
	start string
	token int64 // of the only holder to evict, or 0
	all   bool
}

func (a *app) unlock() *cobra.Command {
	e := &eviction{}
	cmd := a.evicting(e, "unlock", "Evict a lock's holders, so that the next in line is served")
	cmd.Flags().Int64Var(&e.token, "token", 0, "evict only the holder with this fencing `token`, which show lists")
	return cmd
}

func (a *app) clear() *cobra.Command {
	return a.evicting(&eviction{line: true}, "clear", "Evict a lock's holders and its whole line")
}

func (a *app) evicting(e *eviction, verb, short string) *cobra.Command {
	cmd := &cobra.Command{
		Use: verb + " NAME | --starting TEXT | --all", Short: short,
		Example: fmt.Sprintf("  qlock %[1]s account:7\n  qlock %[1]s --starting account: --yes", verb),
		Args:    e.checkArgs, ValidArgsFunction: a.completeName,
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			var found report.Ranking
			if err := e.plan(ctx, locks, args, &found); err != nil {
				return err
			}
			plan := found.List()
			if plan.Total > 0 {
				e.announce(ctx, locks, plan)
				if err := a.askToGoAhead(ctx); err != nil {
					return err
				}
			}
			n, err := apply(ctx, locks, plan.Locks)
			return cmp.Or(err, output(a, n, printRemoved)) // after an error too, for the part that is done
		}),
	}
	cmd.Flags().StringVar(&e.start, "starting", "", "act on every lock whose name starts with `text`")
	cmd.Flags().BoolVar(&e.all, "all", false, "act on every lock")
	a.addYesFlag(cmd)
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
	if cmd.Flags().Changed("token") && (len(args) == 0 || e.token <= 0) {
		return errors.New("--token needs a lock's name, and the positive token of one of its holders")
	}
	return nil
}

// plan adds the requests to evict to plan. No other is touched, whatever appears while
// the person thinks.
func (e *eviction) plan(ctx context.Context, locks *core.Client, args []string, plan *report.Ranking) error {
	switch {
	case e.token != 0:
		return e.planHolder(ctx, locks, args[0], plan)
	case len(args) == 1:
		info, err := locks.Inspect(ctx, args[0])
		if e.line && report.IsUnreadable(err) {
			damaged := report.NewUnreadable(args[0], err)
			// Like any eviction of a line this deletes a damaged key. But it selects
			// nobody, in case a sound lock has taken that key's place by then.
			damaged.Counted.JoinedBy = time.Unix(1, 0)
			plan.Add(damaged)
			return nil
		}
		e.consider(plan, report.NewLock(info))
		if err == nil && e.line && plan.List().Total == 0 {
			// There is nobody to ask about, but the lock may have a rate's schedule.
			_, err = locks.Evict(ctx, args[0], core.Selection{JoinedBy: time.Unix(1, 0)})
		}
		return err
	}
	for lock, err := range report.Scan(ctx, locks, e.start) {
		if err != nil {
			return err
		}
		if lock.Status == report.Unreadable {
			exit.Say("%s is left alone unless you clear it by name: %s", report.Text(lock.Name), report.Message(strings.TrimPrefix(lock.Error, "qlock: ")))
		}
		e.consider(plan, lock)
	}
	return nil
}

func (e *eviction) consider(plan *report.Ranking, lock report.Lock) {
	if !e.line {
		lock.Counted.JoinedBy = time.Time{}
	}
	if lock.Status == report.Evicted {
		exit.Say("the holder of %s is evicted already. %s", report.Text(lock.Name), report.EvictionEffect)
		lock.Holding = 0
	}
	if lock.Holding > 0 || e.line && lock.InLine() > 0 {
		plan.Add(lock)
	}
}

func (e *eviction) planHolder(ctx context.Context, locks *core.Client, name string, plan *report.Ranking) error {
	lock, err := report.FindHolder(ctx, locks, name, e.token, e.token)
	if err != nil {
		return err
	}
	if lock.Holder != nil {
		plan.Add(lock)
	} else {
		exit.Say("no holder of %s has the token %d", report.Text(name), e.token)
	}
	return nil
}

// announce says what the plan would do.
func (e *eviction) announce(ctx context.Context, locks *core.Client, plan report.List) {
	plan.Locks = plan.Locks[:min(len(plan.Locks), planRows)]
	printList(os.Stderr, plan)
	victims, effect := report.Count(plan.Holding, "holder"), report.EvictionEffect
	if e.line {
		victims += " and " + report.Count(plan.Waiting+plan.Parked, "waiter")
		effect = "Waiting calls fail. Jobs come back and line up anew."
	}
	if plan.Locks[0].Status == report.Unreadable {
		fmt.Fprintln(os.Stderr, "\nThis deletes the lock's key, unless a newer release wrote it. Whoever holds the lock loses it.")
	} else {
		fmt.Fprintf(os.Stderr, "\nThis evicts %s from %s. %s\n", victims, report.Count(plan.Total, "lock"), effect)
	}
	for _, planned := range plan.Locks {
		lock, _ := report.Read(ctx, locks, planned.Name) // after a failure there is only less to say
		for _, sentence := range lock.ExplainOrderedEviction() {
			fmt.Fprintln(os.Stderr, sentence)
		}
	}
}

func apply(ctx context.Context, locks *core.Client, plan []report.Lock) (total removed, _ error) {
	var unreadable []error
	for _, lock := range plan {
		n, err := locks.Evict(ctx, lock.Name, lock.Counted)
		total = removed{total.Locks + n.Locks, total.Holders + n.Holders, total.Waiters + n.Waiters}
		switch {
		case report.IsUnreadable(err):
			unreadable = append(unreadable, fmt.Errorf("lock %q: %w", lock.Name, err))
		case report.IsUnanswered(err):
			exit.Say("%s: %s", report.Text(lock.Name), report.UnknownOutcome)
			return total, err
		case err != nil:
			return total, err
		case n.Holders < lock.Holding:
			exit.Say("%s has changed hands meanwhile, and any new holder is left alone", report.Text(lock.Name))
		}
	}
	return total, errors.Join(unreadable...)
}
