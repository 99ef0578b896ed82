package dedupe

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/queuedlock/qlock/core"
)

// maxFlights is how many flights a Get sits through before it loads for itself.
// A key that is deleted faster than it loads could otherwise starve the callers
// in a process that keeps losing the claim. Each load takes two flights: one to
// lose the claim and one to wait.
const maxFlights = 6

var errClosed = fmt.Errorf("dedupe: %w", core.ErrClosed)

// request is what a Get asks for.
type request[T any] struct {
	key  string // in Redis
	load func(context.Context) (T, error)
}

// Get returns key's value, and calls load if there is none and nobody else is
// loading it. Callers of one key share loads, so their loaders must be
// interchangeable. Each caller gets a copy of its own, decoded by the codec.
//
// load runs in another goroutine and can outlive the call. Its context has ctx's
// values but not its deadline or cancellation: it ends at [WithLoadTimeout], or
// when the lock client is closed.
//
// The error is ctx's, or matches [ErrNotFound] or [ErrLoadFailed]. An empty key
// gives [core.ErrInvalid], a miss after the lock client was closed
// [core.ErrClosed], and a loader that asks for its own key [core.ErrDeadlock].
// A Redis outage is not an error.
func (c *Cache[T]) Get(ctx context.Context, key string, load func(context.Context) (T, error)) (T, error) {
	var zero T
	if load == nil {
		return zero, fmt.Errorf("dedupe: %w: the loader is nil", core.ErrInvalid)
	}
	if err := checkCall(ctx, key); err != nil {
		return zero, err
	}
	req := request[T]{key: c.entryKey(key), load: load}

	seen, err := c.store.read(ctx, req.key)
	if err != nil && ctx.Err() != nil {
		return zero, ctx.Err()
	}
	var (
		got    answer[T]
		result Result
	)
	if err != nil {
		c.log.bypassed.warn(req.key, err)
		got, result = c.bypass(ctx, req), Bypass
	} else {
		got, result = c.serve(ctx, req, seen)
	}
	c.config.observer.ObserveGet(ctx, c.name, result)
	return got.value, got.err
}

// answer is what a Get returns.
type answer[T any] struct {
	value T
	err   error
}

// serve answers a Get that found seen in Redis.
func (c *Cache[T]) serve(ctx context.Context, req request[T], seen entry) (answer[T], Result) {
	if now := time.Now(); seen.usable(now, c.config.staleRefresh) {
		if got, ok := c.decode(req.key, seen); ok {
			if c.config.wantsRefresh(seen, now) && !c.closed() {
				c.joinFlight(ctx, req, seen)
			}
			if seen.usable(now, 0) {
				return got, Hit
			}
			return got, Stale
		}
	}

	got, result := c.miss(ctx, req, seen)
	if errors.Is(got.err, ErrLoadFailed) && seen.usable(time.Now(), c.config.staleOnError) {
		if old, ok := c.decode(req.key, seen); ok {
			return old, Stale
		}
	}
	return got, result
}

// miss waits for a load, here or in another process.
func (c *Cache[T]) miss(ctx context.Context, req request[T], seen entry) (answer[T], Result) {
	if err := c.checkWait(ctx, req); err != nil {
		return answer[T]{err: err}, Miss
	}
	for range maxFlights {
		out := c.await(ctx, &c.joinFlight(ctx, req, seen).call)
		if out.bypass {
			break
		}
		if out.settled {
			return c.deliver(req.key, out), Miss
		}
		// An answer stored while this caller waited is as good as its own load,
		// even if a short TTL has run out since.
		if out.entry.supersedes(seen) {
			if got, ok := c.decode(req.key, out.entry); ok {
				return got, Miss
			}
		}
		seen = out.entry
	}
	return c.bypass(ctx, req), Bypass
}

// bypass loads without Redis.
func (c *Cache[T]) bypass(ctx context.Context, req request[T]) answer[T] {
	if err := c.checkWait(ctx, req); err != nil {
		return answer[T]{err: err}
	}
	next := c.private.join(req.key, func(finish func(outcome[T])) {
		go func() { finish(c.load(ctx, req)) }()
	})
	return c.deliver(req.key, c.await(ctx, next))
}

// checkWait refuses a wait that no load would end.
func (c *Cache[T]) checkWait(ctx context.Context, req request[T]) error {
	switch {
	case c.closed():
		return errClosed
	case ctx.Value(loadingKey(req.key)) != nil:
		return fmt.Errorf("dedupe: %w: a loader asked for its own key", core.ErrDeadlock)
	}
	return nil
}

func (c *Cache[T]) await(ctx context.Context, work *call[outcome[T]]) outcome[T] {
	select {
	case <-work.done:
		return work.result
	case <-ctx.Done():
		return failure[T](ctx.Err())
	case <-c.locks.Done():
		return failure[T](errClosed)
	}
}

// deliver turns a settled outcome into one caller's answer.
func (c *Cache[T]) deliver(key string, out outcome[T]) answer[T] {
	if out.err == nil && out.entry.answers() {
		if own, ok := c.decode(key, out.entry); ok {
			return own
		}
	}
	return out.answer
}

func (c *Cache[T]) decode(key string, e entry) (got answer[T], ok bool) {
	if e.kind == kindNotFound {
		return answer[T]{err: ErrNotFound}, true
	}
	value, err := c.codec.Decode(e.body)
	if err != nil {
		c.log.undecodable.warn(key, err)
	}
	return answer[T]{value: value}, err == nil
}

func (c *Cache[T]) closed() bool {
	select {
	case <-c.locks.Done():
		return true
	default:
		return false
	}
}
