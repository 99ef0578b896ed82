package idempotency

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store/sqlstore"
	"github.com/queuedlock/qlock/middleware/internal/httpx"
)

// The record alone keeps a request from running twice. The lock is there so that duplicates
// can wait without polling, and can tell when the first request's server has died.

const (
	// lateReply is how long a request that has lost its lock is given to store a reply.
	lateReply = 2 * time.Second
	// retryGap is the pause between two tries, or two looks, at a record.
	retryGap = 100 * time.Millisecond
)

type guard struct {
	locks   *core.Client
	records records
	table   *sqlstore.Table // nil on Redis
	// gates lets one copy of a request in this process wait for its lock, and has the others wait for that
	// one. Otherwise thousands of copies would each take the lock in turn, only to read the same reply.
	gates  background.Gates
	scope  func(*http.Request) (string, error)
	config config
	log    *zap.Logger
	// failures is the log of what fails every request, as an outage does.
	failures *zap.Logger
}

// New returns a middleware that carries out each request with an Idempotency-Key once.
// GET, HEAD, OPTIONS and TRACE pass through. rdb holds the replies, and need not be where
// the locks are. All servers must share both.
//
// scope says whose key it is, usually by the id of the authenticated user. Requests in
// different scopes never see each other's replies. If it fails or gives "", the answer is 400.
//
// The handler's context has the request's values, and is not cancelled when the client
// hangs up. It ends only if the lock is lost, or one further out ends. The reply is held
// back until the handler returns, so the handler cannot stream or hijack.
//
// New does no I/O. It panics on a nil argument, a nonsensical option, or a client that
// can keep one key on two servers, such as a Ring.
func New(locks *core.Client, rdb redis.UniversalClient, scope func(*http.Request) (string, error), opts ...Option) func(http.Handler) http.Handler {
	return mustMake("New", locks, scope, opts, func(g *guard) error {
		target, err := redisx.Identify(rdb)
		switch {
		case err != nil:
			return fmt.Errorf("rdb: %w", err)
		case g.config.transaction:
			return errors.New("WithTransaction needs the replies in a SQL database: use Open")
		}
		g.records.backend = onRedis{target.Client}
		return nil
	})
}

// Open is [New] with the replies in a SQL database, whose tables the store package's Migrate
// creates. The locks may be anywhere. With [WithTransaction], a request's work and its reply
// are committed together.
func Open(locks *core.Client, db core.Backend, scope func(*http.Request) (string, error), opts ...Option) func(http.Handler) http.Handler {
	return mustMake("Open", locks, scope, opts, func(g *guard) error {
		table, err := sqlstore.OpenTable(db, sqlstore.TableConfig{Name: sqlstore.Replies, Timeout: callTimeout, Done: locks.Done()})
		g.table, g.records.backend = table, onSQL{table}
		return err
	})
}

// mustMake returns the middleware of a guard to which open has given a backend.
func mustMake(constructor string, locks *core.Client, scope func(*http.Request) (string, error), opts []Option, open func(*guard) error) func(http.Handler) http.Handler {
	cfg, err := newConfig(opts)
	g := &guard{locks: locks, scope: scope, config: cfg}
	switch {
	case locks == nil:
		err = errors.New("locks is nil")
	case scope == nil:
		err = errors.New("the scope function is nil")
	case err == nil:
		g.records.prefix, g.records.ttl, g.log = locks.Prefix()+":i:", cfg.ttl, locks.Logger().Named("idempotency")
		g.failures = logging.Misconfigured(g.log, time.Second)
		err = open(g)
	}
	if err != nil {
		panic(fmt.Errorf("idempotency.%s: %w: %w", constructor, core.ErrInvalid, err))
	}
	return g.wrap
}

func (g *guard) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		var err error
		switch {
		case httpx.IsSafe(r.Method):
			next.ServeHTTP(w, r)
		case g.applies(r):
			err = g.serve(w, r, next)
		case g.config.transaction && identityOf(r.Context()).tx == nil: // its handler counts on one
			err = g.serveUnrecorded(w, r, next)
		default:
			next.ServeHTTP(w, r)
		}
		if err != nil {
			g.problemOf(r.Context(), err).write(w)
		}
	})
}

func (g *guard) applies(r *http.Request) bool {
	values, outer := r.Header.Values(keyHeader), Key(r.Context())
	if len(values) == 0 {
		return outer == "" && !g.config.optional
	}
	// A guard further out has the request already, unless a handler has made it with a key of its own.
	key, _ := parseKey(values)
	return outer == "" || key != outer
}

// serve returns an error only if it has written nothing.
func (g *guard) serve(w http.ResponseWriter, original *http.Request, next http.Handler) error {
	r, err := g.identify(w, original)
	if err != nil {
		return err
	}
	deadline := time.Now().Add(g.config.wait)
	for {
		seen, err := g.records.read(r.Context(), r.id, true)
		switch {
		case err != nil:
			return err
		case g.isFinal(r, seen):
			return answer(w, r, seen)
		}
		leave, left := g.gates.Enter(r.id)
		switch {
		case leave == nil && closesBy(r.Context(), left, deadline):
		case !g.config.transaction || !g.table.HasOneWriter() || seen.state == started:
			return g.serveLocked(w, r, next, deadline, leave)
		case leave == nil:
			return errInProgress
		default:
			// The transaction keeps copies out. A lock in the same file could not even be renewed meanwhile.
			err := func() error {
				defer leave()
				return g.newAttempt(r, nil, seen).runInTransaction(w, next)
			}()
			if !errors.Is(err, sqlstore.ErrTaken) {
				return err
			}
		}
	}
}

// serveLocked waits for the request's lock. It calls leave, unless that is nil, once the other copies
// in this process should read the record again.
func (g *guard) serveLocked(w http.ResponseWriter, r request, next http.Handler, deadline time.Time, leave func()) error {
	lease, seen, err := g.lockAndRead(r, max(time.Until(deadline), 0), leave)
	// If it still says started, this request has stalled, and a newer one has begun.
	if err == nil && lease != nil && seen.state != started && !g.isFinal(r, seen) {
		if g.config.transaction {
			return g.newAttempt(r, lease, seen).runInTransaction(w, next)
		}
		return g.newAttempt(r, lease, seen).run(w, next)
	}
	if lease != nil {
		_ = lease.Release(r.Context()) // one that cannot be released expires
	}
	if err != nil {
		return err
	}
	return answer(w, r, seen)
}

// lockAndRead returns no lease if the wait was in vain.
func (g *guard) lockAndRead(r request, wait time.Duration, leave func()) (lease *core.Lease, seen record, err error) {
	if leave != nil {
		defer leave()
	}
	lease, err = g.locks.Acquire(r.Context(), "idempotency:"+r.id, core.WithWait(wait), core.WithoutDefaults())
	if err == nil {
		seen, err = g.readLocked(r)
		return lease, seen, err
	}
	busy, ok := errors.AsType[*core.BusyError](err)
	if !ok {
		return nil, seen, err
	}
	// A quarantine or a pause refuses a free lock too, and then no request is in progress.
	seen, err = g.records.read(r.Context(), r.id, false)
	if err == nil && !g.isFinal(r, seen) && busy.Holder == nil && busy.RetryAfter > 0 {
		err = errUnavailable.retryIn(busy.RetryAfter)
	}
	return nil, seen, err
}

// readLocked reads the record for a request that has the lock. If that says started, its
// attempt has lost the lock, and is most likely dead.
func (g *guard) readLocked(r request) (record, error) {
	for start := time.Now(); ; {
		seen, err := g.records.read(r.Context(), r.id, false)
		switch {
		case err != nil || seen.state != started || !r.fingerprint.matches(seen.fingerprint):
			return seen, err
		case time.Since(start) > lateReply:
			g.log.Warn("a request was interrupted, and its outcome is unknown", zap.String("id", r.id))
			return g.records.swap(r.Context(), r.id, seen.in(unknown), seen)
		case !background.Sleep(r.Context(), retryGap):
			return seen, r.Context().Err()
		}
	}
}

// isFinal reports whether a record answers a request, so that it need neither wait nor run.
func (g *guard) isFinal(r request, seen record) bool {
	switch {
	case seen.state == absent, seen.state == free:
		return false
	case !r.fingerprint.matches(seen.fingerprint):
		return true
	default:
		return seen.state == done || seen.state == oversized || seen.state == unknown && !g.config.rerun
	}
}

// answer replays the record of another attempt, or returns why it cannot.
func answer(w http.ResponseWriter, r request, seen record) error {
	switch {
	case seen.state == absent, seen.state == free: // another attempt has the lock
		return errInProgress
	case !r.fingerprint.matches(seen.fingerprint):
		return errMismatch
	case seen.state == started:
		return errInProgress
	case seen.state == unknown:
		return errUnknown
	case seen.state == oversized:
		return errNotKept(seen.reply.status)
	}
	seen.reply.replay(w, r.Request)
	return nil
}

// problemOf returns the reply for err, and logs a failure that the reply does not explain.
func (g *guard) problemOf(ctx context.Context, err error) *problemError {
	if p, ok := errors.AsType[*problemError](err); ok {
		return p
	}
	if ctx.Err() == nil {
		g.failures.Warn("cannot check requests for duplicates, so they get 503", zap.Error(err))
	}
	return errUnavailable
}

// closesBy reports whether ch is closed before the deadline and the end of ctx.
func closesBy(ctx context.Context, ch <-chan struct{}, deadline time.Time) bool {
	select {
	case <-ch:
		return true
	case <-time.After(time.Until(deadline)):
	case <-ctx.Done():
	}
	return false
}
