package main

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/term"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/report"
)

const clearScreen = "\x1b[H\x1b[2J"

// frame is one look at the locks. It has one of List, Lock and Error.
type frame struct {
	Time  time.Time      `json:"time"`
	List  *report.List   `json:"list,omitempty"`
	Lock  *report.Detail `json:"lock,omitempty"`
	Error string         `json:"error,omitempty"`
}

func (a *app) watch() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "watch [NAME]",
		Short: "Follow one lock, or the list of locks",
		Long: `Follow one lock, or the list of locks, until interrupted.

On a terminal it redraws. In a pipe, or with --json, it prints when something
has changed. It polls, so it misses what comes and goes within one interval.`,
		Args: cobra.MaximumNArgs(1), ValidArgsFunction: a.completeAnyName,
	}
	limit := a.maxFlag(cmd, 15)
	start := cmd.Flags().String("starting", "", "list only the locks whose names start with `text`")
	interval := cmd.Flags().Duration("interval", time.Second, "the pause between looks")
	cmd.PreRunE = func(_ *cobra.Command, args []string) error {
		if *interval <= 0 {
			return errors.New("--interval must be positive")
		}
		if len(args) > 0 && *start != "" {
			return errors.New("give a name or --starting, not both")
		}
		return nil
	}
	cmd.RunE = a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
		return a.follow(ctx, *interval, func() (frame, error) {
			if len(args) > 0 {
				detail, err := report.Describe(ctx, locks, args[0], limit())
				return frame{Lock: &detail}, err
			}
			list, err := listLocks(ctx, locks, *start, limit())
			return frame{List: &list}, err
		})
	})
	return cmd
}

func (a *app) follow(ctx context.Context, interval time.Duration, look func() (frame, error)) error {
	redraw := !a.json && term.IsTerminal(int(os.Stdout.Fd()))
	for last := ""; ; {
		f, err := look()
		switch {
		case ctx.Err() != nil:
			return nil //nolint:nilerr // an interrupt is how a watch ends
		case report.IsUnusable(err):
			f = frame{Error: a.explain(err.Error())}
		case err != nil:
			return err
		}
		f.Time = time.Now()
		if state := f.state(); redraw || state != last {
			last = state
			if err := output(a, f, func(w io.Writer, f frame) { f.print(w, redraw) }); err != nil {
				return err
			}
		}
		if !background.Sleep(ctx, interval) {
			return nil
		}
	}
}

// state sums up all that can change in f other than by the passing of time.
func (f frame) state() string {
	var b strings.Builder
	describe := func(l report.Lock) {
		fmt.Fprintln(&b, l.Name, l.Status, l.Holding, l.Waiting, l.Parked, l.Token())
		for _, s := range l.Sequences {
			fmt.Fprintln(&b, s.First, s.State, s.At, s.Halted, s.Behind)
		}
	}
	switch {
	case f.List != nil:
		fmt.Fprintln(&b, f.List.Total, f.List.Halted, f.List.Quarantine > 0)
		for _, l := range f.List.Locks {
			describe(l)
		}
	case f.Lock != nil:
		describe(f.Lock.Lock)
		for _, r := range slices.Concat(f.Lock.Holders, f.Lock.Line) {
			fmt.Fprintln(&b, r.ID, r.Job, r.State, r.TTL, r.Zombie)
		}
	default:
		return "unavailable"
	}
	return b.String()
}

func (f frame) print(w io.Writer, redraw bool) {
	if redraw {
		fmt.Fprint(w, clearScreen)
	}
	fmt.Fprintln(w, f.Time.Format(time.TimeOnly))
	switch {
	case f.List != nil:
		printList(w, *f.List)
	case f.Lock != nil:
		printDetail(w, *f.Lock)
	default:
		fmt.Fprintln(w, f.Error)
	}
	fmt.Fprintln(w)
}
