package idempotency

import (
	"errors"
	"fmt"
	"time"
)

// An Option configures the middleware. Of two that set the same thing, the later wins.
type Option func(*config)

type config struct {
	wait, ttl            time.Duration
	maxRequest, maxReply int
	stores               func(status int) bool
	optional, rerun      bool
	transaction          bool
	// finishFor is how long an attempt keeps trying to store its outcome.
	finishFor time.Duration
}

// WithWait sets how long a duplicate waits for the first request's reply before it gets
// 409. Zero does not wait. The default is 10 s.
func WithWait(d time.Duration) Option { return func(c *config) { c.wait = d } }

// WithTTL sets how long a reply is kept. After that its key counts as new. The default
// is 24 hours, and the least is a second.
func WithTTL(d time.Duration) Option { return func(c *config) { c.ttl = d } }

// WithMaxRequestSize sets the largest body of a request with a key, in bytes. It is read
// into memory, to be compared with the first one's. A larger one gets 413. The default is 1 MiB.
func WithMaxRequestSize(bytes int) Option { return func(c *config) { c.maxRequest = bytes } }

// WithMaxReplySize sets the largest reply that is stored, in bytes of headers and body. A
// larger one reaches the first request whole. A repeat then gets 500, and does not run.
// The default is 1 MiB.
func WithMaxReplySize(bytes int) Option { return func(c *config) { c.maxReply = bytes } }

// WithStoredStatuses stores only the replies whose status stores accepts. After any other
// the key is free, and a repeat runs the handler again. So leave out only statuses that
// your handler gives before it has changed anything. By default every reply is stored but a
// 429, a 503 with Retry-After, and the refusals of qlock's own middleware, which never are.
func WithStoredStatuses(stores func(status int) bool) Option {
	return func(c *config) { c.stores = stores }
}

// WithOptionalKey passes a request without a key to the handler, unguarded but with
// any transaction. By default it gets 400.
func WithOptionalKey() Option { return func(c *config) { c.optional = true } }

// WithRerun runs a repeat again if the first attempt's outcome is unknown: its server
// crashed, its handler panicked, or it lost its lock. Use it only for a handler that can
// tell what an earlier attempt has done. By default such a repeat gets 500.
func WithRerun() Option { return func(c *config) { c.rerun = true } }

// WithTransaction runs the handler in a transaction, which it gets from [Tx], and stores the
// reply in that. So the work and its record exist together or not at all, and after a crash or a
// panic a repeat simply runs. The reply is sent after the commit. A status of 500 or more, or one
// that leaves the key free, rolls back. It is for [Open] alone.
func WithTransaction() Option { return func(c *config) { c.transaction = true } }

func newConfig(opts []Option) (config, error) {
	const largest = 256 << 20 // well within what the servers take
	c := config{
		wait: 10 * time.Second, ttl: 24 * time.Hour, maxRequest: 1 << 20, maxReply: 1 << 20,
		stores: func(int) bool { return true }, finishFor: time.Minute,
	}
	for _, opt := range opts {
		if opt == nil {
			return c, errors.New("an option is nil")
		}
		opt(&c)
	}
	switch {
	case c.wait < 0:
		return c, fmt.Errorf("WithWait(%v): a wait cannot be negative", c.wait)
	case c.ttl < time.Second:
		return c, fmt.Errorf("WithTTL(%v): the least is a second", c.ttl)
	case c.maxRequest < 0:
		return c, fmt.Errorf("WithMaxRequestSize(%d): a size cannot be negative", c.maxRequest)
	case c.maxReply < 1 || c.maxReply > largest:
		return c, fmt.Errorf("WithMaxReplySize(%d): the size is from 1 to %d", c.maxReply, largest)
	case c.stores == nil:
		return c, errors.New("WithStoredStatuses: the function is nil")
	}
	return c, nil
}
