package connect

import (
	"cmp"
	"context"
	"crypto/tls"
	"crypto/x509"
	"fmt"
	"net/url"
	"os"
	"regexp"
	"strings"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/cmd/qlock/internal/exit"
	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

// dial returns a client of a Redis that has answered, and its address.
func (c *Config) dial(ctx context.Context) (_ redis.UniversalClient, address string, _ error) {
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
	// Treated as a standalone server, a cluster node would show only its share of the locks.
	if _, single := rdb.(*redis.Client); single && clustered {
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
func (c *Config) parseURL() (*url.URL, error) {
	raw := cmp.Or(c.url, os.Getenv("QLOCK_REDIS"))
	if raw == "" {
		// With a default, a cron job that lost its environment would lock alone.
		return nil, exit.Usagef("name the store with --store or QLOCK_STORE, or a Redis with --redis or QLOCK_REDIS, such as redis://localhost:6379")
	}
	scheme, rest, _ := strings.Cut(raw, "://")
	scheme, known := schemes[scheme]
	if !known {
		return nil, exit.Usagef("the Redis URL must start with redis://, rediss://, valkey://, valkeys:// or unix://")
	}
	u, err := url.Parse(scheme + "://" + rest)
	if err != nil || isCutShort(raw) {
		return nil, exit.Usagef("the Redis URL is malformed: check its port, and percent-encode any @ / ? # %% or space in a password")
	}
	if scheme != "unix" && u.Hostname() == "" {
		return nil, exit.Usagef("the Redis URL has no host")
	}
	password, _ := u.User.Password()
	c.passwords = append(append(c.passwords, password), u.Query()["password"]...)
	return u, nil
}

// isCutShort reports whether a URL's password seems to have a raw / ? or #, which
// would turn its start into the address.
func isCutShort(raw string) bool {
	_, rest, _ := strings.Cut(raw, "://")
	end := strings.IndexAny(rest, "/?#")
	return end >= 0 && strings.ContainsAny(rest[end:], "@#")
}

func (c *Config) open(u *url.URL, cluster bool) (redis.UniversalClient, error) {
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
		return exit.Usagef("the Redis URL has a bad option or database: percent-encode any & in a password")
	}
	return exit.Usagef("the Redis URL is wrong: %w", err)
}

// tune applies the flags to the settings that every kind of client has.
func (c *Config) tune(config *tls.Config, readTimeout *time.Duration, obeyContext *bool) error {
	*readTimeout, *obeyContext = cmp.Or(*readTimeout, c.timeout), true
	if config == nil && c.OtherTLS {
		return nil
	}
	if config == nil && c.caCert+c.cert+c.key != "" {
		return exit.Usagef("--cacert, --cert and --key need a rediss:// URL")
	}
	if config != nil {
		config.InsecureSkipVerify = c.skipVerify
	}
	if c.caCert != "" {
		pem, err := os.ReadFile(c.caCert)
		if err != nil {
			return exit.Usagef("--cacert: %w", err)
		}
		if config.RootCAs = x509.NewCertPool(); !config.RootCAs.AppendCertsFromPEM(pem) {
			return exit.Usagef("--cacert: %s has no PEM certificate", c.caCert)
		}
	}
	if c.cert+c.key != "" {
		pair, err := tls.LoadX509KeyPair(c.cert, cmp.Or(c.key, c.cert))
		if err != nil {
			return exit.Usagef("--cert and --key: %w", err)
		}
		config.Certificates = []tls.Certificate{pair}
	}
	return nil
}

// greet makes sure that Redis answers, and reports whether it is part of a cluster.
func (c *Config) greet(ctx context.Context, rdb redis.UniversalClient) (clustered bool, _ error) {
	ctx, cancel := context.WithTimeoutCause(ctx, c.timeout, fmt.Errorf("no answer within %v", c.timeout))
	defer cancel()
	// A signal does not interrupt a read.
	clustered, err := bounded.Call(ctx, func() (bool, error) { return askIfClustered(ctx, rdb) })
	if err == context.DeadlineExceeded { //nolint:errorlint // one of the driver's own says more
		err = context.Cause(ctx)
	}
	return clustered, err
}

// infoRefused matches the replies of a server that denies INFO or has renamed it.
// Redis 7 puts the command's name in apostrophes, and Redis 6 in backquotes.
var infoRefused = regexp.MustCompile(`(?i)^NOPERM|unknown command \W?info\b`)

func askIfClustered(ctx context.Context, rdb redis.UniversalClient) (bool, error) {
	info, err := rdb.Info(ctx, "cluster").Result()
	if err != nil && infoRefused.MatchString(err.Error()) {
		// Locks do not need INFO. They do need this command on a cluster, and a single
		// server refuses it.
		return rdb.ClusterSlots(ctx).Err() == nil, nil
	}
	return strings.Contains(info, "cluster_enabled:1"), err
}
