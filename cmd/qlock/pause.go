package main

import (
	"context"
	"fmt"
	"io"
	"time"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

type paused struct {
	Name   string `json:"name"`
	Millis int64  `json:"paused_ms"`
}

func (a *app) pause() *cobra.Command {
	var length time.Duration
	return &cobra.Command{
		Use:     "pause NAME DURATION",
		Short:   "Grant a lock to nobody for a time; its holders go on",
		Example: "  qlock pause vendor:acme 15m",
		Args:    cobra.ExactArgs(2), ValidArgsFunction: a.completeName,
		PreRunE: func(_ *cobra.Command, args []string) (err error) {
			if length, err = time.ParseDuration(args[1]); err != nil || length <= 0 {
				return fmt.Errorf("%q is not a positive duration, such as 30s or 15m", args[1])
			}
			return nil
		},
		RunE: a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
			return a.setPause(ctx, locks, args[0], length)
		}),
	}
}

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

func (a *app) setPause(ctx context.Context, locks *core.Client, name string, length time.Duration) error {
	if err := locks.Pause(ctx, name, length); err != nil {
		return err
	}
	return output(a, paused{name, length.Milliseconds()}, func(w io.Writer, _ paused) {
		if length == 0 {
			fmt.Fprintf(w, "%s is not paused.\n", report.Text(name))
		} else {
			fmt.Fprintf(w, "%s is paused for %v.\n", report.Text(name), length)
		}
	})
}
