package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/connect"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

const releaseHelp = `Wake every ordered job that waits for earlier ones, and end every halt.

Run it once the ordered policy is off in every process. The jobs then run in no
order. It needs the job system, which keeps the order, and the locks' store,
from which it removes what show and ls say about those jobs.`

// schemaName is what River accepts.
var schemaName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// releasing is one use of release-ordered.
type releasing struct {
	asynq, river      string
	schema, namespace string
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
			a.OtherTLS = connect.IsTLS(r.asynq)
			return r.check(cmd)
		},
		RunE: a.connected(func(ctx context.Context, locks *core.Client, _ []string) error { return r.run(ctx, a, locks) }),
	}
	flags := cmd.Flags()
	flags.StringVar(&r.asynq, "asynq", "", "`URL` of the Redis that holds asynq's tasks, in the form of --redis")
	flags.StringVar(&r.river, "river", "", "`URL` of River's database: postgres://... or sqlite:PATH")
	flags.StringVar(&r.schema, "schema", "", "`name` that the application gave to riverlock.WithSchema")
	flags.StringVar(&r.namespace, "namespace", "", "`name` that the application gave to WithNamespace")
	a.addYesFlag(cmd)
	return cmd
}

// check also refuses all that a middleware's constructor would panic on.
func (r *releasing) check(cmd *cobra.Command) error {
	switch {
	case (r.asynq == "") == (r.river == ""):
		return errors.New("give exactly one of --asynq URL and --river URL")
	case r.schema != "" && r.river == "":
		return errors.New("--schema needs --river")
	case r.schema != "" && !schemaName.MatchString(r.schema):
		return errors.New("--schema must be a plain identifier")
	case cmd.Flags().Changed("namespace") && r.namespace == "", len(r.namespace) > core.MaxNameLen:
		return fmt.Errorf("--namespace must have 1 to %d bytes", core.MaxNameLen)
	}
	return nil
}

func (r *releasing) run(ctx context.Context, a *app, locks *core.Client) error {
	jobs, err := r.open(ctx, &a.Config)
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

func (r *releasing) open(ctx context.Context, c *connect.Config) (jobs connect.JobSystem, err error) {
	flag := "--asynq"
	if r.asynq != "" {
		jobs, err = c.OpenAsynq(ctx, r.asynq)
	} else {
		flag = "--river"
		jobs, err = c.OpenRiver(ctx, r.river, r.schema)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", flag, err)
	}
	return jobs, err
}
