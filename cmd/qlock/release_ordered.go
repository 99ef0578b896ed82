package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/connect"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

const releaseHelp = `Wake every ordered job that waits for earlier ones, and end every halt.

Run it once the ordered policy is off in every process. The jobs then run in no
order. It needs the job system, which keeps the order, and the locks' store,
from which it removes what show and ls say about those jobs.`

// releasing is one use of release-ordered.
type releasing struct {
	jobs      jobFlags
	namespace string
}

type released struct {
	Woken int `json:"woken"`
}

func printReleased(w io.Writer, r released) {
	fmt.Fprintf(w, "Woke %s.\n", report.Count(r.Woken, "job"))
}

func (a *app) releaseOrdered() *cobra.Command {
	var r releasing
	cmd := &cobra.Command{
		Use:   "release-ordered --asynq URL | --river URL",
		Short: "Wake the jobs that wait in order, after that policy is turned off",
		Long:  releaseHelp,
		Example: "  qlock release-ordered --asynq redis://localhost:6379/1\n" +
			"  qlock release-ordered --river postgres://app@localhost/app --schema jobs\n" +
			"  qlock release-ordered --river sqlite:jobs.db --yes",
		Args: cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		PreRunE: func(cmd *cobra.Command, _ []string) error {
			a.OtherTLS = connect.IsTLS(r.jobs.asynq)
			return r.check(cmd)
		},
		RunE: a.connected(func(ctx context.Context, locks *core.Client, _ []string) error { return r.run(ctx, a, locks) }),
	}
	r.jobs.addTo(cmd)
	cmd.Flags().StringVar(&r.namespace, "namespace", "", "`name` that the application gave to WithNamespace")
	a.addYesFlag(cmd)
	return cmd
}

// check also refuses all that a middleware's constructor would panic on.
func (r *releasing) check(cmd *cobra.Command) error {
	switch {
	case !r.jobs.isGiven():
		return errOneJobSystem
	case cmd.Flags().Changed("namespace") && r.namespace == "", len(r.namespace) > core.MaxNameLen:
		return fmt.Errorf("--namespace must have 1 to %d bytes", core.MaxNameLen)
	}
	return r.jobs.check()
}

func (r *releasing) run(ctx context.Context, a *app, locks *core.Client) error {
	jobs, err := r.jobs.open(ctx, &a.Config)
	if err != nil {
		return err
	}
	defer jobs.Close()
	// This runs first, since the middleware uses jobs until then.
	defer locks.Close()
	fmt.Fprintf(os.Stderr, "This wakes every job that waits for earlier ones, and ends every halt, for %s.\n"+
		"They then run in no order. Turn the ordered policy off in every process first.\n", a.explain(jobs.Name))
	if err := a.askToGoAhead(ctx); err != nil {
		return err
	}
	woken, err := jobs.ReleaseOrdered(ctx, locks, r.namespace)
	if err != nil {
		err = fmt.Errorf("the release is incomplete, and can be repeated: %w", err)
	}
	return cmp.Or(err, output(a, released{woken}, printReleased)) // after an error too, for the part that is done
}
