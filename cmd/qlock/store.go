package main

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"strings"

	"github.com/spf13/cobra"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// sqlURL returns the URL of the locks' store if that is a SQL database. For a Redis it
// returns "", and leaves the URL in c.url.
func (c *connection) sqlURL() (string, error) {
	raw := c.store
	switch inEnvironment := os.Getenv("QLOCK_STORE"); {
	case c.timeout <= 0:
		return "", usage("--timeout must be positive")
	case raw != "" && c.url != "" && raw != c.url:
		return "", usage("give either --store or --redis")
	case raw == "" && c.url == "":
		// With the wrong one of two, a command would lock alone.
		if redis := os.Getenv("QLOCK_REDIS"); inEnvironment != "" && redis != "" && redis != inEnvironment {
			return "", usage("QLOCK_STORE and QLOCK_REDIS name different stores: unset one")
		}
		raw = inEnvironment
	}
	if scheme, _, _ := strings.Cut(raw, "://"); raw == "" || schemes[scheme] != "" {
		c.url = cmp.Or(raw, c.url)
		return "", nil
	}
	if !c.otherTLS && c.caCert+c.cert+c.key != "" || c.cluster {
		return "", usage("--cacert, --cert, --key and --cluster do not apply to a SQL store: put TLS options in its URL")
	}
	return raw, nil
}

// connect returns the locks of a store that has answered.
func (c *connection) connect(ctx context.Context) (locks *core.Client, disconnect func(), err error) {
	options := append([]core.ClientOption{
		core.WithLabel("qlock"), core.WithBreaker(core.Breaker{Timeout: c.timeout}),
		core.WithLogger(zap.NewNop()), // failures are reported once, and redacted, by fail
	}, c.options...)
	if prefix := cmp.Or(c.prefix, os.Getenv("QLOCK_PREFIX")); prefix != "" {
		options = append(options, core.WithPrefix(prefix))
	}
	open, closeStore, err := c.reachStore(ctx)
	if err != nil {
		return nil, nil, err
	}
	if locks, err = open(options...); err != nil {
		closeStore()
		return nil, nil, err
	}
	return locks, func() { _ = locks.Close(); closeStore() }, nil
}

func (c *connection) reachStore(ctx context.Context) (open func(...core.ClientOption) (*core.Client, error), closeStore func(), _ error) {
	raw, err := c.sqlURL()
	if err != nil {
		return nil, nil, err
	}
	if raw == "" {
		rdb, _, err := c.dial(ctx)
		return func(opts ...core.ClientOption) (*core.Client, error) { return core.New(rdb, opts...) }, func() { _ = rdb.Close() }, err
	}
	db, err := c.openDatabase(ctx, raw)
	return func(opts ...core.ClientOption) (*core.Client, error) { return core.Open(db.backend(), opts...) }, db.close, err
}

type migrated struct {
	Database string `json:"database"`
}

func (a *app) migrate() *cobra.Command {
	return &cobra.Command{
		Use:     "migrate",
		Short:   "Create the tables of a SQL store, unless it has them",
		Example: "  qlock migrate --store postgres://app@localhost/app\n  qlock migrate --store sqlite:locks.db",
		Args:    cobra.NoArgs, ValidArgsFunction: cobra.NoFileCompletions,
		RunE: func(cmd *cobra.Command, _ []string) error {
			a.started, a.creates = true, true
			raw, err := a.sqlURL()
			if err != nil || raw == "" {
				return cmp.Or(err, usage("name a SQL store with --store or QLOCK_STORE; a Redis needs no migration"))
			}
			db, err := a.openDatabase(cmd.Context(), raw)
			if err == nil {
				defer db.close()
				err = db.migrate(cmd.Context())
			}
			if err == nil { // Migrate is content if it may not add tables that locks do not need
				err = sqlstore.CheckValueTables(cmd.Context(), db.backend())
			}
			if err != nil {
				return orInterruption(cmd.Context(), err)
			}
			return output(a, migrated{db.name}, func(w io.Writer, m migrated) {
				fmt.Fprintf(w, "The tables in %s are up to date.\n", a.explain(m.Database))
			})
		},
	}
}
