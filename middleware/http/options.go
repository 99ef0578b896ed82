package httplock

import (
	"fmt"
	"net/http"
	"time"

	"github.com/queuedlock/qlock/core"
)

const (
	defaultWait        = 10 * time.Second
	defaultMaxWaiters  = 256
	defaultBodyTimeout = 30 * time.Second
)

// Option configures the middleware.
type Option func(*guard)

// WithLock sets options for every request's lock. Repeats add up, and of two
// that set the same thing the later wins. Where neither these nor the client's
// [core.WithDefaults] say otherwise, a request has core.WithWait(10 s) and
// core.WithMaxWaiters(256). To run unlocked in an outage, pass [core.FailOpen].
func WithLock(opts ...core.Option) Option {
	return func(g *guard) { g.lockOpts = append(g.lockOpts, opts...) }
}

// WithLockFunc sets options for each request's lock, such as a priority. They
// apply after those of [WithLock]. An error refuses the request with 400. Repeats
// add up. By default there are none.
func WithLockFunc(fn func(*http.Request) ([]core.Option, error)) Option {
	must(fn != nil, "WithLockFunc got nil")
	return func(g *guard) { g.lockFuncs = append(g.lockFuncs, fn) }
}

// WithSharedReads lets requests with a safe method (GET, HEAD, OPTIONS, TRACE)
// hold the lock together, as readers. They still wait behind an earlier writer.
// By default every method is exclusive.
func WithSharedReads() Option { return func(g *guard) { g.sharedReads = true } }

// WithRetryAfter sets the least Retry-After of a busy or outage reply, which is rounded
// up to whole seconds. The default is 1 s.
func WithRetryAfter(d time.Duration) Option {
	must(d > 0, "WithRetryAfter needs a positive duration")
	return func(g *guard) { g.retryAfter = d }
}

// WithBodyTimeout sets how long a read of the request's body may bring nothing
// before it fails, with an error that matches [os.ErrDeadlineExceeded]. This
// keeps a silent client from holding the lock. 0 means no limit, for a stream
// that may idle. The default is 30 s.
func WithBodyTimeout(d time.Duration) Option {
	must(d >= 0, "WithBodyTimeout got a negative duration")
	return func(g *guard) { g.bodyTimeout = d }
}

// WithErrorHandler replaces the middleware's own replies, which by default are
// problem+json. fn gets the status that would have been sent, with Retry-After
// already set where it applies. err can name the lock's holder, so it is not
// for the client's eyes. If fn writes nothing, the status is sent with no body.
func WithErrorHandler(fn func(w http.ResponseWriter, r *http.Request, status int, err error)) Option {
	must(fn != nil, "WithErrorHandler got nil")
	return func(g *guard) { g.onError = fn }
}

func must(ok bool, fault string) {
	if !ok {
		panic(fmt.Errorf("httplock: %w: %s", core.ErrInvalid, fault))
	}
}
