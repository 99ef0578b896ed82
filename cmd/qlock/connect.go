package main

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"
	"github.com/spf13/pflag"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/redisx"
)

// connection is how to reach the locks.
type connection struct {
	store, url, prefix string
	caCert, cert, key  string
	cluster            bool
	timeout            time.Duration
	options            []core.ClientOption
	// creates says that a SQLite file may be created.
	creates bool
	// otherTLS says that the TLS flags serve another Redis, so this one may be plain.
	otherTLS bool
	// skipVerify is the option of the URL that was opened last.
	skipVerify bool

	passwords []string
}

func (c *connection) addFlags(flags *pflag.FlagSet) {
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

// dial returns a client of a Redis that has answered, and its address.
func (c *connection) dial(ctx context.Context) (_ redis.UniversalClient, address string, _ error) {
	if c.timeout <= 0 {
		return nil, "", usage("--timeout must be positive")
	}
	u, err := c.parseURL()
	if err != nil {
		return nil, "", err
	}
	rdb, err := c.open(u, c.cluster)
	if err != nil {
		return nil, "", err
	}
	address = cmp.Or(u.Host, u.Path)
	clustered, err := c.greet(ctx, rdb)
	if err != nil {
		_ = rdb.Close()
		kind := core.ErrUnavailable
		if redisx.Classify(err) == redisx.Refusal {
			kind = core.ErrRefused
		}
		return nil, "", fmt.Errorf("%w at %s: %w", kind, address, err)
	}
	// As a lone server, a cluster node would show only its share of the locks.
	if _, lone := rdb.(*redis.Client); lone && clustered {
		_ = rdb.Close()
		if rdb, err = c.open(u, true); err != nil {
			return nil, "", err
		}
	}
	return rdb, address, nil
}

// schemes gives go-redis's name for each scheme that is accepted.
var schemes = map[string]string{"redis": "redis", "rediss": "rediss", "valkey": "redis", "valkeys": "rediss", "unix": "unix"}

// parseURL never quotes the URL in an error, as package url does.
func (c *connection) parseURL() (*url.URL, error) {
	raw := cmp.Or(c.url, os.Getenv("QLOCK_REDIS"))
	if raw == "" {
		// With a default, a cron job that lost its environment would lock alone.
		return nil, usage("name the store with --store or QLOCK_STORE, or a Redis with --redis or QLOCK_REDIS, such as redis://localhost:6379")
	}
	scheme, rest, _ := strings.Cut(raw, "://")
	scheme, known := schemes[scheme]
	if !known {
		return nil, usage("the Redis URL must start with redis://, rediss://, valkey://, valkeys:// or unix://")
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err != nil || isCutShort(raw) {
		return nil, usage("the Redis URL is malformed: check its port, and percent-encode any @ / ? # %% or space in a password")
	}
	if scheme != "unix" && u.Hostname() == "" {
		return nil, usage("the Redis URL has no host")
	}
	password, _ := u.User.Password()
	c.passwords = append([]string{password}, u.Query()["password"]...)
	return u, nil
}

// isCutShort reports whether a URL's password seems to have a raw / ? or #, which
// would turn its start into the address.
func isCutShort(raw string) bool {
	_, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest, "/?#")
	return end >= 0 && strings.ContainsAny(rest[end:], "@#")
}

// redact hides the passwords, which a server can echo in an error.
func (c *connection) redact(text string) string {
	for _, password := range c.passwords {
		if password != "" {
			text = strings.ReplaceAll(text, password, "***")
		}
	}
	return text
}

func (c *connection) open(u *url.URL, cluster bool) (redis.UniversalClient, error) {
	known, skipVerify, err := withoutNewOptions(*u)
	if err != nil {
		return nil, badOption(u, err)
	}
	u, c.skipVerify = known, skipVerify
	switch query := u.Query(); {
	case query.Has("master_name"):
		o, err := parseSentinelURL(*u)
		if err != nil {
			return nil, badOption(u, err)
		}
		if err := c.tune(o.TLSConfig, &o.ReadTimeout, &o.ContextTimeoutEnabled); err != nil {
			return nil, err
		}
		return redis.NewFailoverClient(o), nil
	case cluster || query.Has("addr"):
		if query.Get("db") == "0" { // a cluster's only database, but an option that go-redis refuses there
			query.Del("db")
		}
		nodes := *u
		nodes.RawQuery = query.Encode()
		o, err := redis.ParseClusterURL(nodes.String())
		if err != nil {
			return nil, badOption(u, err)
		}
		if err := c.tune(o.TLSConfig, &o.ReadTimeout, &o.ContextTimeoutEnabled); err != nil {
			return nil, err
		}
		return redis.NewClusterClient(o), nil
	default:
		o, err := redis.ParseURL(u.String())
		if err != nil {
			return nil, badOption(u, err)
		}
		if err := c.tune(o.TLSConfig, &o.ReadTimeout, &o.ContextTimeoutEnabled); err != nil {
			return nil, err
		}
		return redis.NewClient(o), nil
	}
}

func badOption(u *url.URL, err error) error {
	if strings.Contains(u.RawQuery, "password") {
		// After a raw &, the option that err names is the rest of the password.
		return usage("the Redis URL has a bad option or database: percent-encode any & in a password")
	}
	return usage("the Redis URL is wrong: %w", err)
}

// tune applies the flags to the settings that every kind of client has.
func (c *connection) tune(config *tls.Config, readTimeout *time.Duration, obeyContext *bool) error {
	*readTimeout, *obeyContext = cmp.Or(*readTimeout, c.timeout), true
	if config == nil && c.otherTLS {
		return nil
	}
	if config == nil && c.caCert+c.cert+c.key != "" {
		return usage("--cacert, --cert and --key need a rediss:// URL")
	}
	if config != nil {
		config.InsecureSkipVerify = c.skipVerify
	}
	if c.caCert != "" {
		pem, err := os.ReadFile(c.caCert)
		if err != nil {
			return usage("--cacert: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return usage("--cacert: %s has no PEM certificate", c.caCert)
		}
	}
	if c.cert+c.key != "" {
		pair, err := tls.LoadX509KeyPair(c.cert, cmp.Or(c.key, c.cert))
		if err != nil {
			return usage("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// greet makes sure that Redis answers, and reports whether it is part of a cluster.
func (c *connection) greet(ctx context.Context, rdb redis.UniversalClient) (clustered bool, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer within %v", c.timeout))
	defer cancel()
	type answer struct {
		clustered bool
		err       error
	}
	answers := make(chan answer, 1)
	go func() { // a signal does not interrupt a read
		clustered, err := askIfClustered(ctx, rdb)
		answers <- answer{clustered, err}
	}()
	select {
	case a := <-answers:
		return a.clustered, a.err
	case <-ctx.Done():
		if errors.Is(ctx.Err(), context.Canceled) {
			return false, ctx.Err()
		}
		return false, context.Cause(ctx)
	}
}

// infoRefused matches the replies of a server that denies INFO or has renamed it.
// Redis 7 puts the command's name in apostrophes, and Redis 6 in backquotes.
var infoRefused = regexp.MustCompile(`(?i)^NOPERM|unknown command \W?info\b`)

func askIfClustered(ctx context.Context, rdb redis.UniversalClient) (bool, error) {
	info, err := rdb.Info(ctx, "cluster").Result()
	if err != nil && infoRefused.MatchString(err.Error()) {
		// Locks do not need INFO. They do need this command on a cluster, and a lone
		// server refuses it.
		return rdb.ClusterSlots(ctx).Err() == nil, nil
	}
	return strings.Contains(info, "cluster_enabled:1"), err
}
