package connect

import (
	"crypto/tls"
	"fmt"
	"net"
	"net/url"
	"regexp"
	"strconv"

	"github.com/redis/go-redis/v9"
)

// A Redis URL is often the application's own, whose go-redis may be newer than the
// command's. This file lets the command read those too.

// tuning matches the options of such a URL that only tune a busy client.
var tuning = regexp.MustCompile(`^(pipeline_|dialer_retr|route_|conn_max_lifetime_|identity_?[sS]uffix$|disable_?[iI]dentity$)` +
	`|_buffer_size$|^(max_concurrent_dials|context_timeout_enabled|unstable_resp3|replica_only|use_disconnected_replicas)$`)

// withoutNewOptions returns u without tuning and skip_verify, and the value of the latter.
func withoutNewOptions(u url.URL) (_ *url.URL, skipVerify bool, err error) {
	query := u.Query()
	if query.Has("skip_verify") {
		skipVerify, err = strconv.ParseBool(query.Get("skip_verify"))
	}
	for name := range query {
		if name == "skip_verify" || tuning.MatchString(name) {
			query.Del(name)
		}
	}
	u.RawQuery = query.Encode()
	return &u, skipVerify, err
}

// parseSentinelURL reads a URL whose host and user are a sentinel's. Its query has the
// group's name, further sentinels, and the servers' credentials.
func parseSentinelURL(u url.URL) (*redis.FailoverOptions, error) {
	own, rest := u.Query(), u.Query()
	for _, name := range []string{"master_name", "addr", "username", "password"} {
		rest.Del(name)
	}
	u.RawQuery = rest.Encode()
	o, err := redis.ParseURL(u.String())
	if err != nil {
		return nil, err
	}
	for _, addr := range own["addr"] {
		if _, _, err := net.SplitHostPort(addr); err != nil {
			return nil, fmt.Errorf("the option addr: %w", err)
		}
	}
	if o.TLSConfig != nil {
		o.TLSConfig = &tls.Config{MinVersion: tls.VersionTLS12} // each server has its own name
	}
	return &redis.FailoverOptions{
		MasterName: own.Get("master_name"), SentinelAddrs: append([]string{o.Addr}, own["addr"]...),
		SentinelUsername: o.Username, SentinelPassword: o.Password, Username: own.Get("username"), Password: own.Get("password"),
		DB: o.DB, Protocol: o.Protocol, ClientName: o.ClientName, TLSConfig: o.TLSConfig, MaxRetries: o.MaxRetries,
		DialTimeout: o.DialTimeout, ReadTimeout: o.ReadTimeout, WriteTimeout: o.WriteTimeout, PoolSize: o.PoolSize,
	}, nil
}
