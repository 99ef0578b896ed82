package main

import (
	"context"
	"errors"
	"fmt"
	"regexp"

	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/connect"
	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/joblookup"
)

// schemaName is what River accepts.
var schemaName = regexp.MustCompile(`^[a-zA-Z_][a-zA-Z0-9_]*$`)

// jobFlags name a job system.
type jobFlags struct{ asynq, river, schema string }

func (j *jobFlags) addTo(cmd *cobra.Command) {
	flags := cmd.Flags()
	flags.StringVar(&j.asynq, "asynq", "", "`URL` of the Redis that holds asynq's tasks, in the form of --redis")
	flags.StringVar(&j.river, "river", "", "`URL` of River's database: postgres://... or sqlite:PATH")
	flags.StringVar(&j.schema, "schema", "", "`name` of River's schema")
}

func (j *jobFlags) isGiven() bool { return j.asynq != "" || j.river != "" }

// check also refuses a schema that a middleware's constructor would panic on.
func (j *jobFlags) check() error {
	switch {
	case j.asynq != "" && j.river != "":
		return errOneJobSystem
	case j.schema != "" && j.river == "":
		return errors.New("--schema needs --river")
	case j.schema != "" && !schemaName.MatchString(j.schema):
		return errors.New("--schema must be a plain identifier")
	}
	return nil
}

var errOneJobSystem = errors.New("give exactly one of --asynq URL and --river URL")

func (j *jobFlags) open(ctx context.Context, c *connect.Config) (jobs connect.JobSystem, err error) {
	flag := "--asynq"
	if j.asynq != "" {
		jobs, err = c.OpenAsynq(ctx, j.asynq)
	} else {
		flag = "--river"
		jobs, err = c.OpenRiver(ctx, j.river, j.schema)
	}
	if err != nil {
		err = fmt.Errorf("%s: %w", flag, err)
	}
	return jobs, err
}

// connectedWith is [app.connected], with a client that also looks for jobs where the flags say.
func (a *app) connectedWith(
	flags *jobFlags, body func(ctx context.Context, locks *core.Client, args []string) error,
) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		if flags.isGiven() {
			a.started, a.OtherTLS = true, connect.IsTLS(flags.asynq)
			jobs, err := flags.open(cmd.Context(), &a.Config)
			if err != nil {
				return exit.OrInterruption(cmd.Context(), err)
			}
			defer jobs.Close()
			a.Options = append(a.Options, joblookup.With[core.ClientOption](jobs.Finder))
		}
		return a.connected(body)(cmd, args)
	}
}
