// Command qlock shows and manages the locks in a Redis or a SQL database, and runs programs under
// them.
//
//	export QLOCK_REDIS=redis://localhost:6379
//	qlock ls
//	qlock show account:7
//	qlock run --wait 0 nightly-report -- ./report.sh
//
// "qlock help" lists the commands and the exit codes.
package main

import (
	"cmp"
	"context"
	"errors"
	"os"
	"regexp"
	"runtime/debug"
	"strings"
	"syscall"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/cobra"

	"github.com/queuedlock/qlock/cmd/qlock/internal/connect"
	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/cmd/qlock/internal/proc"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/report"
)

const rootHelp = `qlock shows and manages queued locks, and runs programs under them.

Name the store with --store or $QLOCK_STORE. For Redis, --redis and $QLOCK_REDIS
work too.
  redis://user:password@host:6379/0     one server, or any node of a cluster
  rediss://host:6380                    the same over TLS
  valkey://host, valkeys://host         the same as redis:// and rediss://
  redis://host:26379?master_name=main   Sentinel
  postgres://user:password@host/db      PostgreSQL; add ?qlock_schema=NAME if need be
  mysql://user:password@host/db         MySQL or MariaDB
  sqlite:PATH                           a SQLite file

Exit codes:
  0    success
  1    failure, a declined question, or a danger that doctor found
  64   wrong usage
  69   Redis or a database is unavailable, or refuses this user
  75   the lock is busy
  76   the lease ended while the command ran
Otherwise, run exits as its command did.`

// app is what the commands share.
type app struct {
	connect.Config
	json, yes bool
	// started says that the arguments were accepted, so a failure is not cobra's.
	started bool
}

func main() {
	redis.SetLogger(silent{}) // failures are reported once, and redacted, by fail
	ctx, _ := exit.UntilSignal(context.Background(), exit.Notify(os.Interrupt, syscall.SIGTERM))
	var a app
	if err := a.root().ExecuteContext(ctx); err != nil {
		os.Exit(a.fail(err))
	}
}

func (a *app) root() *cobra.Command {
	root := &cobra.Command{
		Use: "qlock", Long: rootHelp, Version: version(),
		SilenceErrors: true, SilenceUsage: true,
	}
	a.AddFlags(root.PersistentFlags())
	root.PersistentFlags().BoolVar(&a.json, "json", false, "print JSON for scripts")
	root.AddCommand(a.ls(), a.show(), a.watch(), a.clients(), a.unlock(), a.evict(), a.clear(), a.sweep(), a.pause(), a.unpause(), a.releaseOrdered(), a.migrate(), a.doctor(), a.dashboard(), a.run())
	proc.AddSupervisor(root)
	return root
}

func version() string {
	if info, ok := debug.ReadBuildInfo(); ok {
		return cmp.Or(info.Main.Version, "(devel)")
	}
	return "(unknown)"
}

// connected makes a command's body of a function that needs the locks.
func (a *app) connected(body func(ctx context.Context, locks *core.Client, args []string) error) func(*cobra.Command, []string) error {
	return func(cmd *cobra.Command, args []string) error {
		a.started = true
		ctx := cmd.Context()
		locks, disconnect, err := a.Connect(ctx)
		if err == nil {
			defer disconnect()
			err = body(ctx, locks, args)
		}
		return exit.OrInterruption(ctx, err)
	}
}

// silent is a logger for go-redis that drops everything.
type silent struct{}

func (silent) Printf(context.Context, string, ...any) {}

// credentials matches what may be secret in a URL that was typed in the wrong
// place, and that cobra therefore quotes.
var credentials = regexp.MustCompile(`(?s)(\w+://.*|\S*:\S*)@|password=.*`)

// fail prints err, and returns its exit code. After Ctrl-C it does not return.
func (a *app) fail(err error) int {
	ended, chosen := errors.AsType[*exit.Error](err)
	if chosen && ended.Err == nil {
		ended.Interruption.Raise()
		return ended.Code
	}
	if !a.started {
		words := strings.Fields(credentials.ReplaceAllString(err.Error(), "***"))
		exit.Say("%s (see qlock help)", a.explain(strings.Join(words, " ")))
		return exit.Usage
	}
	exit.Say("%s", a.explain(err.Error()))
	switch {
	case chosen:
		return ended.Code
	case errors.Is(err, core.ErrInvalid):
		return exit.Usage
	case errors.Is(err, core.ErrBusy):
		return exit.Busy
	case report.IsUnusable(err):
		return exit.Unavailable
	case errors.Is(err, core.ErrLost), errors.Is(err, core.ErrExpired):
		return exit.LeaseEnded
	default:
		return exit.Failure
	}
}

// explain makes the text of an error fit for the terminal.
func (a *app) explain(message string) string {
	// Newlines separate joined errors.
	return report.Message(strings.NewReplacer("qlock: ", "", "\n", "; ").Replace(a.Redact(message)))
}
