package core

import (
	"cmp"
	"log/slog"
	"slices"
	"time"

	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/jobdriver"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/store"
)

// A ClientOption configures a [Client].
type ClientOption func(*config)

type config struct {
	prefix, label  string
	liveness       time.Duration
	logger         *zap.Logger
	logs           bool // the logger is the user's, and so takes events
	observers      []Observer
	defaults       []Option
	sampling       float64
	breaker        Breaker
	replicas       int
	waiterLimit    int
	waiterLimitSet bool
	quarantine     store.Quarantine
	finders        []jobdriver.Finder
}

// AddFinder is for the option of package joblookup.
func (c *config) AddFinder(finder jobdriver.Finder) { c.finders = append(c.finders, finder) }

// WithLogger logs to logger: the steps of a request at debug level; losses,
// outages and forced unlocks as warnings. Without a logger, misconfigurations and
// the failures that no caller is told of go to [log/slog.Default].
func WithLogger(logger *zap.Logger) ClientOption { return func(c *config) { c.logger = logger } }

// WithSlog is [WithLogger] for the standard library's logger. Of the two, the later wins.
func WithSlog(logger *slog.Logger) ClientOption {
	return func(c *config) {
		if c.logger = nil; logger != nil {
			c.logger = logging.FromSlog(logger)
		}
	}
}

// WithDefaults puts opts before the options of each call for a lock, through a middleware
// too. The call's own options win over them, and they win over a middleware's built-in ones.
// Repeats add up. They do not apply to an election, to a further lock of [WithAlso], or to
// a call with [WithoutDefaults]. [FailOpen] and WithAlso cannot be defaults.
func WithDefaults(opts ...Option) ClientOption {
	return func(c *config) { c.defaults = append(c.defaults, opts...) }
}

// WithLivenessTimeout sets how long the client's requests outlive their last
// renewal, and so how long its crash holds others up. The client renews every
// third of d, and gives a lease up when nine tenths pass without a renewal. The
// default is 10 s, and the least is 100 ms.
func WithLivenessTimeout(d time.Duration) ClientOption { return func(c *config) { c.liveness = d } }

// WithWaiterLimit lets at most n of the client's callers wait for locks at a time.
// Further callers that would have to wait fail at once with [ErrQueueFull]. Each waiter
// has to be renewed, so the default is 3,000 for each second of the liveness timeout,
// and at least 1,000. Parked jobs do not count.
func WithWaiterLimit(n int) ClientOption {
	return func(c *config) { c.waiterLimit, c.waiterLimitSet = n, true }
}

// WithPrefix starts every key and channel with prefix and a colon. Clients with
// different prefixes share no locks. The default is "qlock".
func WithPrefix(prefix string) ClientOption { return func(c *config) { c.prefix = prefix } }

// WithLabel adds a label, such as the service's name, to the client's
// [Identity]. It has at most 256 bytes, and is empty by default.
func WithLabel(label string) ClientOption { return func(c *config) { c.label = label } }

// WithObserver sends events to observer. Repeats add up.
func WithObserver(observer Observer) ClientOption {
	return func(c *config) { c.observers = append(c.observers, observer) }
}

// WithSampling reports the logs and events of only this share of requests, from
// 0 to 1. Expiries, losses, outages and forced unlocks are always reported. The
// default is 1.
func WithSampling(share float64) ClientOption { return func(c *config) { c.sampling = share } }

// Breaker holds the settings of the circuit breaker, of which each database or
// Redis primary has its own. While it is open, new requests fail at once with
// [ErrUnavailable]; renewals and releases are still sent, and waiters keep
// waiting. A zero field keeps its default.
type Breaker struct {
	// Timeout is how long a call may go unanswered before it fails. The default
	// is 3 s.
	Timeout time.Duration
	// Failures is how many calls must fail in a row to open the breaker. A busy
	// lock or a caller that gives up is no failure. The default is 3.
	Failures int
	// Cooldown is how long the breaker stays open before it lets a call through
	// to test the store. The default is 2 s.
	Cooldown time.Duration
}

// WithBreaker changes the circuit breaker's settings.
func WithBreaker(b Breaker) ClientOption { return func(c *config) { c.breaker = b } }

// WithReplicas trusts a grant or a renewal only once n replicas have confirmed
// it, so that a failover to one of them forgets no holder. With fewer replicas
// in reach, requests fail with [ErrUnavailable] and leases are lost. The
// default is 0.
func WithReplicas(n int) ClientOption { return func(c *config) { c.replicas = n } }

// WithQuarantine makes the quarantine strict.
//
// After a restart, a promotion or an eviction, a Redis server may have forgotten a
// holder. So it grants nothing for one liveness timeout, by when that holder has stopped.
// By default the wait is under a second on a server that has just started, if nothing
// shows that locks were held before. With this option it is the whole timeout there too.
func WithQuarantine() ClientOption {
	return func(c *config) { c.quarantine = store.StrictQuarantine }
}

// WithoutQuarantine grants locks at once after Redis may have lost data, and on a server
// that keeps evicting keys. Two holders can then overlap, so it is for locks that only
// save work. Of this and [WithQuarantine], the later wins.
func WithoutQuarantine() ClientOption {
	return func(c *config) { c.quarantine = store.NoQuarantine }
}

func newConfig(opts []ClientOption) (config, error) {
	const (
		minLiveness, maxLiveness = 100 * time.Millisecond, 24 * time.Hour
		maxLabel                 = 256
	)
	c := config{prefix: "qlock", liveness: 10 * time.Second, sampling: 1}
	for _, opt := range opts {
		if opt == nil {
			return c, invalid("a client option is nil")
		}
		opt(&c)
	}
	b := &c.breaker
	switch err := checkDefaults(c.defaults); {
	case slices.Contains(c.observers, nil):
		return c, invalid("WithObserver: the observer is nil")
	case err != nil:
		return c, err
	case c.prefix == "":
		return c, invalid("WithPrefix: the prefix is empty")
	case c.liveness < minLiveness || c.liveness > maxLiveness:
		return c, invalid("WithLivenessTimeout(%v): the timeout is from %v to %v", c.liveness, minLiveness, maxLiveness)
	case len(c.label) > maxLabel:
		return c, invalid("WithLabel: the label has %d bytes, and at most %d are allowed", len(c.label), maxLabel)
	case !(c.sampling >= 0 && c.sampling <= 1):
		return c, invalid("WithSampling(%v): the share is from 0 to 1", c.sampling)
	case b.Timeout < 0 || b.Failures < 0 || b.Cooldown < 0:
		return c, invalid("WithBreaker(%+v): no setting can be negative", *b)
	case c.waiterLimitSet && c.waiterLimit < 1:
		return c, invalid("WithWaiterLimit(%d): the limit is at least 1", c.waiterLimit)
	case c.replicas < 0:
		return c, invalid("WithReplicas(%d): the number cannot be negative", c.replicas)
	}
	b.Timeout, b.Failures, b.Cooldown = cmp.Or(b.Timeout, 3*time.Second), cmp.Or(b.Failures, 3), cmp.Or(b.Cooldown, 2*time.Second)
	c.waiterLimit = cmp.Or(c.waiterLimit, max(3*int(c.liveness.Milliseconds()), 1000))
	c.logs = c.logger != nil
	if !c.logs {
		c.logger = logging.Fallback()
	}
	return c, nil
}
