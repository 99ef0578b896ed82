package core

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/queuedlock/qlock/internal/lockopt"
	"github.com/queuedlock/qlock/internal/session"
	"github.com/queuedlock/qlock/internal/store"
)

// Limits on what a request may carry.
const (
	// MaxNameLen is the longest lock name, in bytes. A name is any 1 to
	// MaxNameLen bytes.
	MaxNameLen = 1024

	maxMetadata = 16 << 10
	maxLimit    = 1_000_000_000
	maxDuration = store.MaxDuration
)

// An Option changes how a lock is requested. When options disagree, the later
// one wins.
type Option func(*options)

type options struct {
	ttl, wait, guard                  time.Duration
	limit, weight, priority, maxQueue int
	metadata                          map[string]string
	reentry                           Reentry
	rate                              rateOption
	also                              []alsoOption
	aliases                           []string
	group                             string // a job's main name, by which it takes turns in its further locks
	mode                              session.Mode
	extra                             lockopt.Extra

	timed, waitBounded, queueBounded, guardSet bool
	shared, random, failOpen, alwaysSample     bool
	noDefaults, campaign                       bool
	try                                        bool // no lock of the call is waited for, whatever its options say
}

// SetMode is for [session.WithMode].
func (o *options) SetMode(mode session.Mode) { o.mode = mode }

// Extra implements [lockopt.Target].
func (o *options) Extra() *lockopt.Extra { return &o.extra }

// WithTTL makes a timed lock: the lease ends d after the grant, and its context
// is cancelled with [ErrExpired] before the next holder starts. The least d is
// a millisecond. By default a lease lasts until it is released.
func WithTTL(d time.Duration) Option { return func(o *options) { o.ttl, o.timed = d, true } }

// WithWait gives up with [ErrBusy] after d in line. Zero tries once, like
// [Client.TryAcquire]. By default a caller waits until its context ends.
func WithWait(d time.Duration) Option { return func(o *options) { o.wait, o.waitBounded = d, true } }

// WithLimit makes the lock a semaphore, whose holders' weights add up to at
// most n. Callers that disagree on the limit get the smallest. The default is 1.
func WithLimit(n int) Option { return func(o *options) { o.limit, o.shared = n, false } }

// WithWeight takes w units of the limit. Lighter requests behind this one do
// not pass it. The default is 1.
func WithWeight(w int) Option { return func(o *options) { o.weight = w } }

// Shared asks as a reader: any number of readers hold the lock together, but
// none beside an exclusive holder, and none ahead of a writer that came first.
// It takes the place of [WithLimit].
func Shared() Option { return func(o *options) { o.shared = true } }

// WithPriority puts the request ahead of those with a lower p, from -100 to
// 100. A steady stream of higher priorities starves the lower. The default is 0.
func WithPriority(p int) Option { return func(o *options) { o.priority = p } }

// WithRandomOrder gives the request a random place among the waiters of its
// priority that asked for the same. It never moves other waiters. The default
// is arrival order.
func WithRandomOrder() Option { return func(o *options) { o.random = true } }

// WithMaxWaiters fails with [ErrQueueFull] rather than join a line that has n
// waiters already, parked jobs included. By default a line has no bound.
func WithMaxWaiters(n int) Option { return func(o *options) { o.maxQueue, o.queueBounded = n, true } }

// WithMetadata attaches text to the request, which shows in listings and
// events. Repeats add up, to at most 16 KiB of keys and values.
func WithMetadata(metadata map[string]string) Option {
	metadata = maps.Clone(metadata)
	return func(o *options) {
		if o.metadata == nil {
			o.metadata = make(map[string]string, len(metadata))
		}
		maps.Copy(o.metadata, metadata)
	}
}

// FailOpen has [Client.Do], and so every middleware, run the work without the
// lock when the store cannot be reached. Each such run is logged and reported as
// [EventUnlocked]. It never applies to [ErrRefused], which is also the error of a wait
// that ends before the store is known to be silent. Calls that return a [Lease]
// refuse the option. By default the work does not run.
func FailOpen() Option { return func(o *options) { o.failOpen = true } }

// AlwaysSample reports this request's logs and events whatever [WithSampling] says.
func AlwaysSample() Option { return func(o *options) { o.alwaysSample = true } }

// WithoutDefaults leaves out the options that the client has from [WithDefaults].
func WithoutDefaults() Option { return func(o *options) { o.noDefaults = true } }

// apply gives o the built-in terms, and then each list of options in turn.
func (o *options) apply(lists ...[]Option) error {
	o.limit, o.weight = 1, 1
	for _, opts := range lists {
		for _, opt := range opts {
			if opt == nil {
				return invalid("an option is nil")
			}
			opt(o)
		}
	}
	return nil
}

// finish checks the terms of one lock once all its options are applied, since one option
// may be valid only together with another.
func (o *options) finish() error {
	switch {
	case o.timed && (o.ttl < time.Millisecond || o.ttl > maxDuration):
		return invalid("WithTTL(%v): a TTL is from 1ms to ten years", o.ttl)
	case o.wait < 0:
		return invalid("WithWait(%v): a wait cannot be negative", o.wait)
	case o.guard < 0:
		return invalid("WithGuard(%v): a guard cannot be negative", o.guard)
	case o.limit < 1 || o.limit > maxLimit:
		return invalid("WithLimit(%d): a limit is from 1 to %d", o.limit, maxLimit)
	case o.weight < 1 || o.weight > maxLimit:
		return invalid("WithWeight(%d): a weight is from 1 to %d", o.weight, maxLimit)
	case !o.shared && o.weight > o.limit:
		return invalid("WithWeight(%d): the weight is above the limit of %d", o.weight, o.limit)
	case o.priority < -store.MaxPriority || o.priority > store.MaxPriority:
		return invalid("WithPriority(%d): a priority is from -100 to 100", o.priority)
	case o.maxQueue < 0:
		return invalid("WithMaxWaiters(%d): the number cannot be negative", o.maxQueue)
	case o.reentry < ReentryFail || o.reentry > ReentryExtend:
		return invalid("WithReentry(%d): unknown strategy", o.reentry)
	case o.reentry == ReentryExtend && !o.timed:
		return invalid("WithReentry(ReentryExtend) needs WithTTL, which says by how much")
	}
	if o.shared {
		o.limit = 0
	}
	if o.try {
		o.wait, o.waitBounded = 0, true
	}
	if err := o.rate.check(); err != nil {
		return err
	}
	return checkMetadata(o.metadata)
}

func checkMetadata(metadata map[string]string) error {
	size := 0
	for key, value := range metadata {
		size += len(key) + len(value)
	}
	if size > maxMetadata {
		return invalid("WithMetadata: %d bytes of metadata, and at most %d are allowed", size, maxMetadata)
	}
	return nil
}

func checkName(name string) error {
	switch {
	case name == "":
		return invalid("the lock's name is empty")
	case len(name) > MaxNameLen:
		return invalid("the lock's name has %d bytes, and at most %d are allowed", len(name), MaxNameLen)
	}
	return nil
}

// WithRate allows n grants of the lock in each span per, evenly spaced and across all
// processes. Alone it makes a mutex with a rate, and with [Shared] a pure rate limit.
// Waiters keep their order, and a [BusyError] says when to come back.
//
// A grant may follow a late one up to 20 ms sooner, so that delays do not lower the rate.
// Above ten a second, late grants catch up, and the rate holds for each span of a second.
//
// Give every request for the name the same rate: one without is neither held back nor
// counted. A changed rate applies at once.
func WithRate(n int, per time.Duration) Option {
	return func(o *options) { o.rate.n, o.rate.per, o.rate.set = n, per, true }
}

// WithBurst lets b grants under [WithRate] come at once after an idle time. The default is 1.
func WithBurst(b int) Option { return func(o *options) { o.rate.burst, o.rate.burstSet = b, true } }

type rateOption struct {
	n, burst      int
	per           time.Duration
	set, burstSet bool
}

func (r rateOption) check() error {
	switch {
	case !r.set && r.burstSet:
		return invalid("WithBurst needs WithRate")
	case !r.set:
		return nil
	case r.n < 1 || r.per <= 0 || r.per > maxDuration:
		return invalid("WithRate(%d, %v): a rate is at least 1 in a positive span of at most ten years", r.n, r.per)
	case r.per/time.Duration(r.n) < time.Microsecond:
		return invalid("WithRate(%d, %v): a rate is at most a million a second", r.n, r.per)
	case r.burstSet && (r.burst < 1 || r.burst > maxLimit || time.Duration(r.burst) > maxDuration/r.terms().Interval):
		return invalid("WithBurst(%d): a burst is from 1 to %d, and at most what the rate allows in ten years", r.burst, maxLimit)
	}
	return nil
}

// terms rounds the interval up to the store's microseconds, so that the rate is a bound.
func (r rateOption) terms() store.Rate {
	if !r.set {
		return store.Rate{}
	}
	interval := (r.per + time.Duration(r.n) - 1) / time.Duration(r.n)
	return store.Rate{Interval: (interval + time.Microsecond - 1).Truncate(time.Microsecond), Burst: max(r.burst, 1)}
}

// slower returns a rate that keeps to both a and b.
func slower(a, b rateOption) rateOption {
	if a.terms().Interval < b.terms().Interval {
		a, b = b, a
	}
	if b.set {
		a.burst = min(a.terms().Burst, b.terms().Burst)
	}
	return a
}

// maxAlso bounds a call's further locks. A job's place in each line names all its other
// locks, so the cost of parking it grows with the square of their number.
const maxAlso = 100

// WithAlso takes the lock name too, with opts as its own options, and may be given up to
// 100 times. All are taken in sorted order as by [Client.AcquireAll], and make one lease.
// A name that comes twice is taken once, with the stricter of each term.
//
// The lock has the call's wait and metadata unless opts have their own. It has none of the
// call's other options, nor of those from [WithDefaults]. TTLs count from the last grant.
// [FailOpen] applies only if every lock has it.
func WithAlso(name string, opts ...Option) Option {
	opts = slices.Clone(opts)
	return func(o *options) { o.also = append(o.also, alsoOption{name: name, given: opts}) }
}

type alsoOption struct {
	name    string
	given   []Option
	options *options // set by resolveAlso
}

func (o *options) resolveAlso() error {
	if len(o.also) > maxAlso {
		return invalid("WithAlso: %d further locks, and at most %d are allowed", len(o.also), maxAlso)
	}
	for i, also := range o.also {
		own := &options{wait: o.wait, waitBounded: o.waitBounded, try: o.try}
		if err := cmp.Or(checkName(also.name), own.apply(also.given), own.finish()); err != nil {
			return err
		}
		if len(own.also) > 0 {
			return invalid("WithAlso(%q): its options cannot have a WithAlso", also.name)
		}
		if own.guardSet {
			return errGuard
		}
		if own.metadata == nil {
			own.metadata = o.metadata
		}
		o.alwaysSample = o.alwaysSample || own.alwaysSample // a call is sampled as a whole
		o.also[i].options = own
	}
	return nil
}

// failsOpen reports whether all the locks of a call for names may be done without.
func (o *options) failsOpen(names []string) bool {
	needed := func(also alsoOption) bool { return !also.options.failOpen }
	return (o.failOpen || len(names) == 0) && !slices.ContainsFunc(o.also, needed)
}

// stricter returns terms for one lock that keep to both a and b.
func stricter(a, b *options) *options {
	if a == b {
		return a
	}
	both := &options{
		weight:   max(a.weight, b.weight),
		priority: min(a.priority, b.priority),
		random:   a.random && b.random,
		reentry:  min(a.reentry, b.reentry), // the strategies are declared from the strictest on
		rate:     slower(a.rate, b.rate),
		metadata: map[string]string{},
	}
	both.ttl, both.timed = least(a.ttl, a.timed, b.ttl, b.timed)
	both.wait, both.waitBounded = least(a.wait, a.waitBounded, b.wait, b.waitBounded)
	both.maxQueue, both.queueBounded = least(a.maxQueue, a.queueBounded, b.maxQueue, b.queueBounded)
	both.limit, _ = least(a.limit, a.limit != 0, b.limit, b.limit != 0)
	if both.limit != 0 {
		both.weight = min(both.weight, both.limit) // the whole limit keeps everyone else out
	}
	maps.Copy(both.metadata, b.metadata)
	maps.Copy(both.metadata, a.metadata)
	return both
}

// least returns the lower of the bounds that are set, and whether either is.
func least[T int | time.Duration](a T, aSet bool, b T, bSet bool) (T, bool) {
	if aSet && (!bSet || a < b) {
		return a, true
	}
	return b, bSet
}

// WithAliases gives other names that the lock's resource may have, as the middlewares do for an id that
// is spelt unusually. They are taken too, on the same terms. The last is the usual one, which every
// spelling of the name takes, so the lease has its token.
//
// An alias may also be another resource's name. So a context that holds one name as an
// alias, or asks for it as one, passes through instead of getting [ErrDeadlock].
func WithAliases(names ...string) Option {
	names = slices.Clone(names)
	return func(o *options) { o.aliases = names }
}
