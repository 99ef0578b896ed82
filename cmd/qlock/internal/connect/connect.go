// Package connect reaches the stores and job systems that the command's flags name.
package connect

import (
	"cmp"
	"context"
	"os"
	"strings"
	"time"

	"github.com/spf13/pflag"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
)

// Config is how to reach the locks.
type Config struct {
	store, url, prefix string
	caCert, cert, key  string
	cluster            bool
	timeout            time.Duration
	// Options are added to those of the client.
	Options []core.ClientOption
	// creates says that a SQLite file may be created.
	creates bool
	// OtherTLS says that the TLS flags serve another Redis, so this one may be plain.
	OtherTLS bool
	// skipVerify is the option of the URL that was opened last.
	skipVerify bool

	passwords []string
}

// AddFlags adds the flags that set c.
func (c *Config) AddFlags(flags *pflag.FlagSet) {
	// The environment is read later: as a default, the help would print it.
	flags.StringVar(&c.store, "store", "", "`URL` of the locks' store (default $QLOCK_STORE)")
	flags.StringVar(&c.url, "redis", "", "`URL` of the store, if that is a Redis (default $QLOCK_REDIS)")
	flags.StringVar(&c.prefix, "prefix", "", "key prefix that the application gave to WithPrefix (default $QLOCK_PREFIX, or qlock)")
	flags.StringVar(&c.caCert, "cacert", "", "PEM `file` of the authorities to trust for TLS (default the system's)")
	flags.StringVar(&c.cert, "cert", "", "PEM `file` of a client certificate for TLS")
	flags.StringVar(&c.key, "key", "", "PEM `file` of that certificate's key")
	flags.BoolVar(&c.cluster, "cluster", false, "treat the server as a cluster node without asking it")
	flags.DurationVar(&c.timeout, "timeout", 5*time.Second, "how long Redis or a database may take to answer")
}

// Redact hides the passwords, which a server can echo in an error.
func (c *Config) Redact(text string) string {
	for _, password := range c.passwords {
		if password != "" {
			text = strings.ReplaceAll(text, password, "***")
		}
	}
	return text
}

// sqlURL returns the URL of the locks' store if that is a SQL database. For a Redis it
// returns "", and leaves the URL in c.url.
func (c *Config) sqlURL() (string, error) {
	raw := c.store
	switch inEnvironment := os.Getenv("QLOCK_STORE"); {
	case c.timeout <= 0:
		return "", exit.Usagef("--timeout must be positive")
	case raw != "" && c.url != "" && raw != c.url:
		return "", exit.Usagef("give either --store or --redis")
	case raw == "" && c.url == "":
		// With the wrong one of two, a command would lock alone.
		if redis := os.Getenv("QLOCK_REDIS"); inEnvironment != "" && redis != "" && redis != inEnvironment {
			return "", exit.Usagef("QLOCK_STORE and QLOCK_REDIS name different stores: unset one")
		}
		raw = inEnvironment
	}
	if scheme, _, _ := strings.Cut(raw, "://"); raw == "" || schemes[scheme] != "" {
		c.url = cmp.Or(raw, c.url)
		return "", nil
	}
	if !c.OtherTLS && c.caCert+c.cert+c.key != "" || c.cluster {
		return "", exit.Usagef("--cacert, --cert, --key and --cluster do not apply to a SQL store: put TLS options in its URL")
	}
	return raw, nil
}

// Connect returns the locks of a store that has answered.
func (c *Config) Connect(ctx context.Context) (locks *core.Client, disconnect func(), err error) {
	options := append([]core.ClientOption{
		core.WithLabel("qlock"), core.WithBreaker(core.Breaker{Timeout: c.timeout}),
		core.WithLogger(zap.NewNop()), // failures are reported once, and redacted, by fail
	}, c.Options...)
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

func (c *Config) reachStore(ctx context.Context) (open func(...core.ClientOption) (*core.Client, error), closeStore func(), _ error) {
	raw, err := c.sqlURL()
	if err != nil {
		return nil, nil, err
	}
	if raw == "" {
		rdb, _, err := c.dial(ctx)
		return func(opts ...core.ClientOption) (*core.Client, error) { return core.New(rdb, opts...) }, func() { _ = rdb.Close() }, err
	}
	db, err := c.openDatabase(ctx, raw)
	if err != nil {
		return nil, nil, err
	}
	return func(opts ...core.ClientOption) (*core.Client, error) { return core.Open(db.backend, opts...) }, db.close, nil
}

// Migrate creates the tables of a SQL store, and a SQLite file if need be. It returns the database's name.
func (c *Config) Migrate(ctx context.Context) (name string, _ error) {
	c.creates = true
	raw, err := c.sqlURL()
	if err != nil || raw == "" {
		return "", cmp.Or(err, exit.Usagef("name a SQL store with --store or QLOCK_STORE; a Redis needs no migration"))
	}
	db, err := c.openDatabase(ctx, raw)
	if err != nil {
		return "", err
	}
	defer db.close()
	if err := db.migrate(ctx); err != nil {
		return "", err
	}
	// Migrate is content if it may not add tables that locks do not need.
	return db.name, sqlstore.CheckValueTables(ctx, db.backend)
}
