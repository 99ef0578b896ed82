package dedupe

import (
	"errors"
	"math"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/queuedlock/qlock/dedupe/internal/entry"
)

// Option configures a [Cache]. Of two options that set the same thing, the
// later one wins.
type Option func(*config)

type config struct {
	ttl          time.Duration
	notFoundTTL  time.Duration
	staleRefresh time.Duration
	staleOnError time.Duration
	loadTimeout  time.Duration
	timeout      time.Duration
	jitter       float64
	beta         float64
	maxSize      int
	hasLocal     bool
	localEntries int
	localAge     time.Duration
	observer     Observer
	errors       []error
	codec        any // a Codec[T]; Option has no type parameter, so New checks it
}

// defaultCodec stands for the JSON codec until the options are known.
type defaultCodec struct{}

// WithTTL sets how long a value is fresh, unless its loader calls [SetTTL]. The
// default is one minute.
func WithTTL(d time.Duration) Option { return func(c *config) { c.ttl = d } }

// WithNotFoundTTL sets how long a loader's [ErrNotFound] is remembered. The
// default is 10 s, or the TTL if that is shorter.
func WithNotFoundTTL(d time.Duration) Option { return func(c *config) { c.notFoundTTL = d } }

// WithStaleWhileRefresh lets Get return a value for up to d after it expired,
// while one caller refreshes it in the background. The default is 0.
func WithStaleWhileRefresh(d time.Duration) Option { return func(c *config) { c.staleRefresh = d } }

// WithStaleOnError lets Get return a value for up to d after it expired, in
// place of the error of a failed load. The default is 0.
func WithStaleOnError(d time.Duration) Option { return func(c *config) { c.staleOnError = d } }

// WithEarlyRefresh lets a hit start a background refresh, with a chance of
// exp(-time left / (beta × the last load's duration)). So a busy key is replaced
// just before it expires. 1 suits most caches, and more refreshes sooner. The
// default, 0, never refreshes early.
func WithEarlyRefresh(beta float64) Option { return func(c *config) { c.beta = beta } }

// WithJitter shortens each TTL by a random share of at most fraction, which must
// be less than 1. The default is 0.
func WithJitter(fraction float64) Option { return func(c *config) { c.jitter = fraction } }

// WithLoadTimeout bounds a load. After d its context ends and its callers get an
// error, whether or not the loader returns. The default is 30 s.
func WithLoadTimeout(d time.Duration) Option { return func(c *config) { c.loadTimeout = d } }

// WithRedisTimeout sets how long the cache's server, be it Redis or a SQL database, may
// answer none of its calls before the cache treats it as down. Time that a call spends
// queued behind others does not count while those are answered. The default is 1 s.
func WithRedisTimeout(d time.Duration) Option { return func(c *config) { c.timeout = d } }

// WithMaxSize sets the largest encoded value, in bytes, that is stored. A larger
// one is returned to its callers, with a warning in the log. The default is 1 MiB.
func WithMaxSize(bytes int) Option { return func(c *config) { c.maxSize = bytes } }

// WithLocal also keeps up to so many fresh entries in this process, each for at most
// maxAge, so that a hit on one needs no round trip. It is off by default.
//
// That weakens what [Cache.Delete] and [Cache.Set] promise. This Cache still sees its
// own at once. Until it hears of those made elsewhere it serves the old value: usually for
// one round trip on Redis and a tenth of a second on SQL, and at most for 3 s or maxAge,
// whichever is less. In a Redis Cluster, whose nodes can drop a message unnoticed, the
// bound is maxAge.
func WithLocal(entries int, maxAge time.Duration) Option {
	return func(c *config) { c.hasLocal, c.localEntries, c.localAge = true, entries, maxAge }
}

// WithCodec sets how values are stored. T must be the cache's type. The default
// is encoding/json.
func WithCodec[T any](codec Codec[T]) Option { return func(c *config) { c.codec = codec } }

// WithErrors names errors that [errors.Is] finds in a failed load's error in every process that
// waited for it, and not only in the one that loaded. They go by their texts. Repeats add up.
// sql.ErrNoRows, fs.ErrNotExist and the errors of package context are named by default.
func WithErrors(targets ...error) Option {
	return func(c *config) { c.errors = slices.Concat(c.errors, targets) }
}

// WithObserver reports hits, misses, stale answers and loads to o. By default
// nothing is reported.
func WithObserver(o Observer) Option { return func(c *config) { c.observer = o } }

func newConfig[T any](opts []Option) (config, error) {
	const unset = math.MinInt64
	c := config{
		ttl:         time.Minute,
		notFoundTTL: unset,
		loadTimeout: 30 * time.Second,
		timeout:     time.Second,
		maxSize:     1 << 20,
		observer:    noObserver{},
		errors:      usualErrors,
		codec:       defaultCodec{},
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		opt(&c)
	}
	if c.codec == (defaultCodec{}) {
		codec, err := newJSONCodec[T]()
		if c.codec = codec; err != nil {
			return c, err
		}
	}
	if c.notFoundTTL == unset {
		c.notFoundTTL = min(c.ttl, 10*time.Second)
	}
	return c, c.validate()
}

func (c *config) validate() error {
	switch {
	case c.ttl <= 0:
		return errors.New("WithTTL needs a positive duration")
	case c.notFoundTTL <= 0:
		return errors.New("WithNotFoundTTL needs a positive duration")
	case c.staleRefresh < 0:
		return errors.New("WithStaleWhileRefresh got a negative duration")
	case c.staleOnError < 0:
		return errors.New("WithStaleOnError got a negative duration")
	case c.loadTimeout <= 0:
		return errors.New("WithLoadTimeout needs a positive duration")
	case c.timeout <= 0:
		return errors.New("WithRedisTimeout needs a positive duration")
	case math.IsNaN(c.jitter) || c.jitter < 0 || c.jitter >= 1:
		return errors.New("WithJitter needs a fraction from 0 up to, but not including, 1")
	case math.IsNaN(c.beta) || c.beta < 0 || math.IsInf(c.beta, 1):
		return errors.New("WithEarlyRefresh needs a finite number, 0 or more")
	case c.maxSize <= 0:
		return errors.New("WithMaxSize needs a positive size")
	case c.hasLocal && (c.localEntries <= 0 || c.localAge <= 0):
		return errors.New("WithLocal needs a positive number of entries and a positive age")
	case slices.Contains(c.errors, nil):
		return errors.New("WithErrors got nil")
	case c.observer == nil:
		return errors.New("WithObserver got nil")
	}
	return nil
}

// ttlOf returns the usual TTL of an answer of kind k.
func (c *config) ttlOf(k entry.Kind) time.Duration {
	if k == entry.NotFound {
		return c.notFoundTTL
	}
	return c.ttl
}

// freshFor returns when an answer that is stored now with a TTL expires.
func (c *config) freshFor(ttl time.Duration) time.Time {
	cut := time.Duration(float64(ttl) * c.jitter * rand.Float64())
	return time.Now().Add(ttl - cut)
}

// keepFor returns how much longer e's answer can be of use to anyone.
func (c *config) keepFor(e entry.Entry) time.Duration {
	switch e.Kind {
	case entry.Value:
		return time.Until(e.FreshUntil.Add(max(c.staleRefresh, c.staleOnError)))
	case entry.NotFound:
		return time.Until(e.FreshUntil)
	default:
		return 0
	}
}

// wantsRefresh reports whether a caller that is served e should also refresh it.
func (c *config) wantsRefresh(e entry.Entry, now time.Time) bool {
	left := e.FreshUntil.Sub(now)
	if left > 0 && c.beta == 0 || now.Before(e.RefreshAfter) {
		return false
	}
	return float64(left) <= float64(e.LoadTime)*c.beta*rand.ExpFloat64()
}

// entryLife is the longest that an entry lasts, unless its loader has chosen a TTL. That includes
// one whose load is still under way.
func (c *config) entryLife() time.Duration {
	const year = 365 * 24 * time.Hour
	return min(max(c.ttl, c.notFoundTTL), year) + min(max(c.staleRefresh, c.staleOnError), year) + c.claimFor()
}

// claimFor is the longest a load can take, with the calls to the server around it.
func (c *config) claimFor() time.Duration {
	const calls = 4
	return min(c.loadTimeout, maxClaim) + calls*min(c.timeout, maxClaim)
}

// maxClaim keeps the sum in claimFor from overflowing on "no timeout" settings.
const maxClaim = 24 * time.Hour

// groupLife is how long a group's generation lasts. Its end deletes the group's entries,
// so it is long beside theirs.
func (c *config) groupLife() time.Duration {
	const day, year = 24 * time.Hour, 365 * 24 * time.Hour
	return max(day, 10*(min(c.ttl, year)+min(max(c.staleRefresh, c.staleOnError), year)))
}
