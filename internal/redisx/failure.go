package redisx

import (
	"crypto/tls"
	"errors"
	"regexp"
	"slices"
	"strings"

	"github.com/redis/go-redis/v9"
)

// Failure says what an error shows about Redis.
type Failure int

const (
	// Outage means that Redis is out of reach, or serves nobody.
	Outage Failure = iota
	// Refusal means that Redis is there, and may be serving others, but will
	// not do this: the credentials, an ACL or a script is at fault.
	Refusal
	// TransientRefusal is a refusal that can end with no change to the set-up, as
	// when the server is full.
	TransientRefusal
)

// These go by text, since a script's errors and a Sentinel's reach the driver
// as text alone, and each version of Redis puts something else in front.
var (
	denied    = regexp.MustCompile(`\b(NOPERM|WRONGPASS|NOAUTH)\b|ACL failure|user executing the script|remote error: tls`)
	transient = regexp.MustCompile(`\b(OOM|NOSCRIPT|RECHECK|OTHERSERVER)\b|RESTORE was refused|max number of clients`)
	down      = regexp.MustCompile(`\b(LOADING|BUSY|CLUSTERDOWN|MASTERDOWN|READONLY|TRYAGAIN|MOVED|ASK|NOREPLICAS|MISCONF|UNBLOCKED)\b` +
		`|non local key|cluster is down` +
		// What twemproxy and Envoy answer for a server that they cannot reach.
		`|Connection (refused|reset|timed out)|Broken pipe|Host is down|No route to host|upstream`)
	poolFull = regexp.MustCompile(`redis: connection pool (timeout|exhausted)`)
)

// Classify says what an error from the driver shows.
func Classify(err error) Failure {
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, redis.ErrClosed):
		return TransientRefusal // the program closed its client, which says nothing of Redis
	case IsReply(err):
		return ClassifyReply(err.Error())
	case untrusted, denied.MatchString(err.Error()):
		return Refusal
	default:
		return Outage
	}
}

// ClassifyReply says what an error reply shows. One that is not known is a
// refusal, since only a known outage may let work run without its lock.
func ClassifyReply(text string) Failure {
	text, _, _ = strings.Cut(text, "with args beginning with") // they include a lock's name
	switch {
	case denied.MatchString(text): // first, since it can quote a key
		return Refusal
	case transient.MatchString(text):
		return TransientRefusal
	case down.MatchString(text):
		return Outage
	default:
		return Refusal
	}
}

// IsReply reports whether err is a reply from Redis, and so shows that it is there.
func IsReply(err error) bool {
	_, replied := errors.AsType[redis.Error](err)
	return replied
}

// IsRetryable reports whether err is a reply with which Redis turns a command
// away unrun while a failover, a restart or a slot's move is under way.
func IsRetryable(err error) bool {
	return slices.ContainsFunc([]string{"MOVED ", "ASK ", "TRYAGAIN", "READONLY", "LOADING", "CLUSTERDOWN"}, func(prefix string) bool {
		return redis.HasErrorPrefix(err, prefix)
	}) || IsReply(err) && strings.Contains(err.Error(), "-READONLY ") // from a script, before Redis 7
}

// IsMoved reports whether err is a cluster's reply that another primary has the key's slot.
func IsMoved(err error) bool { return redis.HasErrorPrefix(err, "MOVED ") }

// IsDenied reports whether err is an ACL's refusal of a command, a key or a channel.
func IsDenied(err error) bool { return redis.HasErrorPrefix(err, "NOPERM") }

// IsPoolFull reports whether the driver found no free connection. Its older versions do
// not export these errors.
func IsPoolFull(err error) bool {
	return err != nil && !IsReply(err) && poolFull.MatchString(err.Error())
}
