package harness

import (
	"context"
	"testing"

	"github.com/go-redsync/redsync/v4"
	"github.com/go-redsync/redsync/v4/redis/goredis/v9"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
)

// NewLocks returns a qlock client that tb's cleanup closes. It has taken a lock, so the
// wait on a new server is over.
func NewLocks(tb testing.TB, rdb *redis.Client, opts ...core.ClientOption) *core.Client {
	tb.Helper()
	locks, err := core.New(rdb, opts...)
	Check(tb, err)
	tb.Cleanup(func() { _ = locks.Close() })
	Check(tb, locks.Do(tb.Context(), "first", func(context.Context) error { return nil }))
	return locks
}

// NewRedsync returns a redsync client on one Redis. Tries, delays and expiry
// are left to the caller, because they are part of a benchmark's method.
func NewRedsync(rdb *redis.Client) *redsync.Redsync {
	return redsync.New(goredis.NewPool(rdb))
}
