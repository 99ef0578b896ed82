package httplock

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/lockopt"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

type guard struct {
	locks       *core.Client
	key         KeyFunc
	lockOpts    []core.Option
	lockFuncs   []func(*http.Request) ([]core.Option, error)
	sharedReads bool
	retryAfter  time.Duration
	bodyTimeout time.Duration
	onError     func(http.ResponseWriter, *http.Request, int, error)
}

// New returns middleware that runs each request under the lock that key names.
// It panics on a nil argument, a nonsensical option, or a key that starts with
// [PathValue] or [Header] outside a [Prefix].
func New(locks *core.Client, key KeyFunc, opts ...Option) func(http.Handler) http.Handler {
	must(locks != nil, "locks is nil")
	must(key != nil, "the key is nil")
	must(!isUnprefixed(key), prefixAdvice)
	fallback := lockopt.WithFallback[core.Option](lockopt.Bounds{Wait: defaultWait, MaxWaiters: defaultMaxWaiters})
	g := &guard{
		locks:       locks,
		key:         key,
		lockOpts:    []core.Option{fallback, lockopt.Unattended[core.Option]()},
		retryAfter:  time.Second,
		bodyTimeout: defaultBodyTimeout,
		onError:     writeProblem,
	}
	for _, opt := range opts {
		must(opt != nil, "an option is nil")
		opt(g)
	}
	g.lockOpts = slices.Clip(g.lockOpts) // requests append to it concurrently
	_, err := locks.Resolve("", g.lockOpts...)
	if err != nil {
		panic(fmt.Errorf("httplock: %w", err))
	}

	return func(next http.Handler) http.Handler {
		must(next != nil, "the handler is nil")
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) { g.serve(w, r, next) })
	}
}

func (g *guard) serve(w http.ResponseWriter, original *http.Request, next http.Handler) {
	n := naming{key: g.key, request: original}
	name, aliases, err := n.names()
	r := n.request
	defer httpx.RemoveUploads(r, original)
	switch {
	case errors.Is(err, errNoPattern), errors.Is(err, errUnprefixed):
		g.fail(w, r, http.StatusInternalServerError, err)
	case err != nil:
		g.fail(w, r, http.StatusBadRequest, err)
	case name == "":
		next.ServeHTTP(w, r)
	default:
		g.serveLocked(w, r, name, aliases, next)
	}
}

func (g *guard) serveLocked(w http.ResponseWriter, r *http.Request, name string, aliases []string, next http.Handler) {
	opts, err := g.optionsFor(r, aliases)
	if err != nil {
		g.fail(w, r, http.StatusBadRequest, err)
		return
	}
	body := newUpload(w, r.Body, g.bodyTimeout)
	defer body.finish()
	watched, answered := watch(w, func() { body.skipUnreadBody(w.Header(), r) })
	if body.readAhead(r); body.stalled() {
		g.fail(watched, r, http.StatusRequestTimeout, body.err())
		return
	}
	outerHeader := w.Header().Clone()

	started := false
	err = g.locks.Do(r.Context(), name, func(ctx context.Context) error {
		started = true
		locked := r.WithContext(ctx)
		locked.Body = body.bodyUnder(ctx)
		defer httpx.RemoveUploads(locked, r)
		next.ServeHTTP(watched, locked)
		return nil
	}, opts...)

	// net/http would send 200 for a handler that gave up in silence. The headers
	// it had set describe a reply that never came.
	interrupted := func(status int, cause error) {
		clear(w.Header())
		maps.Copy(w.Header(), outerHeader)
		g.fail(watched, r, status, interruptedError{cause})
	}
	switch {
	case !started:
		g.refuse(w, r, err)
	case answered.Load():
	case body.stalled():
		interrupted(http.StatusRequestTimeout, body.err())
	case leaseEnded(err):
		interrupted(http.StatusServiceUnavailable, err)
	}
}

func (g *guard) optionsFor(r *http.Request, aliases []string) ([]core.Option, error) {
	opts := g.lockOpts
	if len(aliases) > 0 {
		opts = append(opts, core.WithAliases(aliases...))
	}
	if inner := httpx.InnerOf(r); inner != nil {
		opts = append(opts, lockopt.WithKeeper[core.Option](inner.Keep))
	}
	if g.sharedReads && httpx.IsSafe(r.Method) {
		opts = append(opts, core.Shared())
	}
	for _, fn := range g.lockFuncs {
		more, err := fn(r)
		if err != nil {
			return nil, err
		}
		opts = append(opts, more...)
	}
	return opts, nil
}

func leaseEnded(err error) bool {
	return errors.Is(err, core.ErrExpired) || errors.Is(err, core.ErrLost) || errors.Is(err, core.ErrClosed)
}
