package main

import (
	"context"
	"errors"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/cmd/qlock/internal/proc"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/session"
)

const runHelp = `Run a command while holding a lock, like flock across machines.

The command gets the lock's name in $QLOCK_NAME and the fencing token in
$QLOCK_TOKEN. Signals are passed on to it, and its exit code is passed back.

After Redis may have lost data it grants no lock for a while. That quarantine is
waited out, and --wait applies after it.

The lock is held until all that the command started has ended too. At --ttl, or
when the lease is lost, all of it gets SIGTERM. SIGKILL follows after --kill-after,
or sooner if the lock could otherwise pass on. Outside Linux that covers the
command's process group only.`

// runner is one use of run.
type runner struct {
	ttl, wait, killAfter   time.Duration
	liveness               time.Duration
	limit, replicas, burst int
	rate                   rateFlag
	shared                 bool
	strict, noQuarantine   bool
	givesUp                bool // --wait was given
}

func (a *app) run() *cobra.Command {
	var r runner
	cmd := &cobra.Command{
		Use: "run NAME -- COMMAND [ARG...]", Short: "Run a command while holding a lock", Long: runHelp,
		Example: "  qlock run migrations -- ./migrate up\n  qlock run --wait 0 --ttl 1h nightly-report -- ./report.sh",
		Args: func(cmd *cobra.Command, args []string) error {
			if cmd.ArgsLenAtDash() != 1 || len(args) < 2 {
				return errors.New("give the lock's name, then --, then the command")
			}
			return nil
		},
		ValidArgsFunction: func(cmd *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
			if len(args) > 0 {
				return nil, cobra.ShellCompDirectiveDefault
			}
			return a.completeName(cmd, args, typed)
		},
	}
	flags := cmd.Flags()
	flags.DurationVar(&r.ttl, "ttl", 0, "stop the command this long after the grant (default no limit)")
	flags.DurationVar(&r.wait, "wait", 0, "give up after this long in line; 0 tries once (default no limit)")
	flags.IntVar(&r.limit, "limit", 1, "let `n` commands hold the lock at once")
	flags.BoolVar(&r.shared, "shared", false, "hold the lock as a reader")
	flags.Var(&r.rate, "rate", "start at most `n/span` commands, such as 10/s or 1/30s")
	flags.IntVar(&r.burst, "burst", 1, "with --rate, let `n` commands start at once after an idle time")
	flags.DurationVar(&r.killAfter, "kill-after", time.Second, "the time between SIGTERM and SIGKILL")
	flags.DurationVar(&r.liveness, "liveness", 10*time.Second, "how long a crash of this machine holds others up")
	flags.IntVar(&r.replicas, "replicas", 0, "trust a grant only once `n` replicas have it")
	flags.BoolVar(&r.strict, "quarantine", false, "wait a whole liveness timeout on a Redis that has just started, too")
	flags.BoolVar(&r.noQuarantine, "no-quarantine", false, "do not wait after Redis may have lost data, and accept a second holder")
	cmd.MarkFlagsMutuallyExclusive("quarantine", "no-quarantine")
	cmd.MarkFlagsMutuallyExclusive("limit", "shared")
	cmd.PreRunE = func(*cobra.Command, []string) error {
		if r.killAfter < 0 {
			return errors.New("--kill-after cannot be negative")
		}
		r.givesUp = flags.Changed("wait")
		a.Options = []core.ClientOption{core.WithLivenessTimeout(r.liveness), core.WithReplicas(r.replicas)}
		if r.strict {
			a.Options = append(a.Options, core.WithQuarantine())
		}
		if r.noQuarantine {
			a.Options = append(a.Options, core.WithoutQuarantine())
		}
		offline := core.NewInMemory()
		defer offline.Close()
		_, err := offline.Resolve("", r.options(flags)...)
		return err
	}
	cmd.RunE = a.connected(func(ctx context.Context, locks *core.Client, args []string) error {
		return r.run(ctx, locks, args[0], args[1:], r.options(flags))
	})
	return cmd
}

func (r *runner) options(flags *pflag.FlagSet) []core.Option {
	options := []core.Option{core.WithLimit(r.limit)}
	if flags.Changed("ttl") {
		options = append(options, core.WithTTL(r.ttl))
	}
	if r.givesUp {
		options = append(options, core.WithWait(r.wait))
	}
	if flags.Changed("rate") {
		options = append(options, core.WithRate(r.rate.n, r.rate.per))
	}
	if flags.Changed("burst") {
		options = append(options, core.WithBurst(r.burst))
	}
	if r.shared {
		options = append(options, core.Shared())
	}
	return options
}

func (r *runner) run(ctx context.Context, locks *core.Client, name string, argv []string, options []core.Option) error {
	if _, err := exec.LookPath(argv[0]); err != nil { // before the wait, which may be long
		return proc.CannotRun(err)
	}
	// Listings show the program alone, since its arguments may be secret.
	options = append(options, core.WithMetadata(map[string]string{"command": filepath.Base(argv[0])}))
	var request *session.Request // the latest, which is the one that is granted
	options = append(options, session.WithMode[core.Option](session.Mode{Supervisor: func(r *session.Request) { request = r }}))
	if r.ttl > 0 {
		options = append(options, core.WithTTL(r.ttl+r.stopTime()))
	}

	signals := exit.Notify(proc.PassedOn...)
	ctx, stopListening := exit.UntilSignal(ctx, signals)
	lease, err := r.acquire(ctx, locks, name, options)
	stopListening()
	if err != nil {
		return exit.OrInterruption(ctx, err)
	}
	if err = context.Cause(ctx); err == nil {
		err = r.supervise(lease, request, argv, environment(name, lease.Token()), signals)
	}
	switch ended := lease.Release(context.WithoutCancel(ctx)); {
	case errors.Is(ended, core.ErrLost), errors.Is(ended, core.ErrExpired):
		return proc.LeaseEnded(ended)
	case ended != nil:
		exit.Say("the store did not confirm the release, so the lock may stay held for up to %v", r.liveness)
	}
	return err
}
