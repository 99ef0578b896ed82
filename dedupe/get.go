package dedupe

import (
	"context"
	"errors"
	"fmt"

	"github.com/queuedlock/qlock/core"
)

// maxKeys bounds one GetMany, since Redis, for one, serves nobody else while it reads them.
const maxKeys = 10_000

var errNilLoader = fmt.Errorf("dedupe: %w: the loader is nil", core.ErrInvalid)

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
// [core.ErrClosed], and a loader that asks for its own key, or for one whose
// loader in this process waits for it, [core.ErrDeadlock]. An outage is not an error.
func (c *Cache[T]) Get(ctx context.Context, key string, load func(context.Context) (T, error)) (T, error) {
	return c.get(ctx, "", key, load)
}

// GetMany is [Cache.Get] for up to 10,000 keys, which it reads in one round trip. It
// calls load once, with the keys that are missing and that nobody else is loading, and
// waits for the rest. It calls load again only to refresh a value, to take over from a load
// that died or that a Delete overtook, or for keys whose cluster node is down.
//
// A key that load leaves out of its map is not found: that is cached, and the key is
// left out of the result. An error from load, even [ErrNotFound], fails all of its keys.
// If some keys fail, the result has the others, beside the error.
//
// load may read this or any other cache. So that two loads cannot wait for each other,
// such a read waits for another's load for only a second, and then loads for itself.
func (c *Cache[T]) GetMany(ctx context.Context, keys []string, load func(ctx context.Context, missing []string) (map[string]T, error)) (map[string]T, error) {
	return c.getMany(ctx, "", keys, load)
}

// get and getMany take the group of the keys, or "" for none.
func (c *Cache[T]) get(ctx context.Context, group, key string, load func(context.Context) (T, error)) (none T, _ error) {
	if load == nil {
		return none, errNilLoader
	}
	if err := checkCall(ctx, key); err != nil {
		return none, err
	}
	queries, err := c.resolve(ctx, group, []string{key}, func(ctx context.Context, _ []string) (map[string]T, error) {
		value, err := load(ctx)
		if errors.Is(err, ErrNotFound) {
			return nil, nil
		}
		return map[string]T{key: value}, err
	})
	if err != nil {
		return none, err
	}
	return queries[0].answer.value, queries[0].answer.err
}

func (c *Cache[T]) getMany(ctx context.Context, group string, keys []string, load loader[T]) (map[string]T, error) {
	switch {
	case load == nil:
		return nil, errNilLoader
	case len(keys) > maxKeys:
		return nil, fmt.Errorf("dedupe: %w: GetMany got %d keys, and takes at most %d", core.ErrInvalid, len(keys), maxKeys)
	}
	// The result's map serves first to find repeats.
	values, distinct := make(map[string]T, len(keys)), make([]string, 0, len(keys))
	for _, key := range keys {
		if err := checkCall(ctx, key); err != nil {
			return nil, err
		}
		if values[key] = *new(T); len(values) > len(distinct) {
			distinct = append(distinct, key)
		}
	}
	queries, failure := c.resolve(ctx, group, distinct, func(ctx context.Context, missing []string) (map[string]T, error) {
		loadOf(ctx).batch = true
		return load(ctx, missing)
	})
	if failure != nil {
		return nil, failure
	}
	for _, q := range queries {
		err := q.answer.err
		if err == nil {
			values[q.name] = q.answer.value
			continue
		}
		delete(values, q.name)
		if failure == nil && (errors.Is(err, ErrLoadFailed) || !errors.Is(err, ErrNotFound)) {
			failure = err
		}
	}
	return values, failure
}
