package core_test

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// useAlone takes and frees a lock until the client has a connection of its own for that.
func useAlone(t *testing.T, c *core.Client, rdb *redis.Client) {
	t.Helper()
	pooled := func() uint32 { return rdb.PoolStats().Hits + rdb.PoolStats().Misses }
	testserver.Eventually(t, "a call bypasses the pool", func() bool {
		before := pooled()
		expect.OK(t, c.Do(t.Context(), "alone", nothing))
		return pooled() == before
	})
}

func TestASingleCallReturnsAtItsDeadlineAndLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	rdb := proxy.Client(t)
	c := connect(t, rdb)
	useAlone(t, c, rdb)
	proxy.HoldReplies()
	returnsAtDeadline(t, "Do", func(ctx context.Context) error { return c.Do(ctx, "k", nothing) })
	proxy.Resume()
	expect.OK(t, connect(t, server.Client(t)).Do(timeout(t, time.Minute), "k", nothing))
}

func TestASingleCallWhoseReplyIsLostIsRepeated(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	rdb := proxy.Client(t)
	c := connect(t, rdb)
	useAlone(t, c, rdb)
	proxy.CutAfter("acquire")
	lease := hold(t, c, "k")
	expect.Equal(t, "the cut is still to come", proxy.CutPending(), false)
	expect.Equal(t, "holders", inspect(t, c, "k").Holders, 1)
	expect.OK(t, lease.Release(t.Context()))
}

// releaseCounter is a hook that counts the commands with a release.
type releaseCounter struct{ atomic.Int64 }

func (*releaseCounter) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *releaseCounter) count(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if strings.Contains(cmd.String(), " release ") {
			h.Add(1)
		}
	}
}

func (h *releaseCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.count(cmd)
		return next(ctx, cmd)
	}
}

// With an old go-redis, even a single command is sent as a pipeline.
func (h *releaseCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		h.count(cmds...)
		return next(ctx, cmds)
	}
}

func TestAHookThatIsAddedLaterSeesEveryCall(t *testing.T) {
	t.Parallel()
	const calls = 200
	rdb := testserver.StartRedis(t).Client(t)
	c := connect(t, rdb)
	useAlone(t, c, rdb)
	var hook releaseCounter
	rdb.AddHook(&hook)
	for range calls {
		expect.OK(t, c.Do(t.Context(), "k", nothing))
	}
	expect.Equal(t, "releases seen", hook.Load(), calls)
}
