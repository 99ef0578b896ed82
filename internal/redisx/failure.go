package redisx

import (
	"crypto/tls"
	"errors"
	"regexp"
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
	// PassingRefusal is a refusal that can end with no change to the set-up, as
	// when the server is full.
	PassingRefusal
)

// These go by text, since a script's errors and a Sentinel's reach the driver
// as text alone, and each version of Redis puts something else in front.
var (
	denied  = regexp.MustCompile(`\b(NOPERM|WRONGPASS|NOAUTH)\b|ACL failure|user executing the script|remote error: tls`)
	passing = regexp.MustCompile(`\bOOM\b|RESTORE was refused|max number of clients`)
	down    = regexp.MustCompile(`\b(LOADING|BUSY|CLUSTERDOWN|MASTERDOWN|READONLY|TRYAGAIN|MOVED|ASK|NOREPLICAS|MISCONF|NEWEPOCH|UNBLOCKED)\b` +
		`|non local key|cluster is down` +
		// What twemproxy and Envoy answer for a server that they cannot reach.
		`|Connection (refused|reset|timed out)|Broken pipe|Host is down|No route to host|upstream`)
)

// Classify says what an error from the driver shows.
func Classify(err error) Failure {
	_, answered := errors.AsType[redis.Error](err)
	_, untrusted := errors.AsType[*tls.CertificateVerificationError](err)
	switch {
	case errors.Is(err, redis.ErrClosed):
		return PassingRefusal // the program closed its client, which says nothing of Redis
	case answered:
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
	case passing.MatchString(text):
		return PassingRefusal
	case down.MatchString(text):
		return Outage
	default:
		return Refusal
	}
}
