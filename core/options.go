package core

import (
	"maps"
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
	mode                              session.Mode
	extra                             lockopt.Extra

	timed, waitBounded, queueBounded, guardSet bool
	shared, random, failOpen, alwaysSample     bool
	noDefaults                                 bool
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
