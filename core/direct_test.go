package core_test

import (
	"context"
	"runtime/debug"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// directCounter is a hook that counts the commands which are sent on the goroutine of a test.
type directCounter struct{ releaseCounter }

func (h *directCounter) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if strings.Contains(string(debug.Stack()), "testing.tRunner") {
			h.Add(1)
		}
		return next(ctx, cmd)
	}
}

func (*directCounter) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

// connectAlone returns a client that has taken and freed a lock until it did so on its caller's goroutine.
func connectAlone(t *testing.T, rdb *redis.Client) *core.Client {
	t.Helper()
	var direct directCounter
	rdb.AddHook(&direct)
	c := connect(t, rdb)
	testserver.Eventually(t, "a call is made on its caller's goroutine", func() bool {
		expect.OK(t, c.Do(t.Context(), "alone", nothing))
		return direct.Load() > 0
	})
	return c
}

func TestALoneCallReturnsAtItsDeadlineAndLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	proxy := testserver.NewProxy(t, server.Addr)
	rdb := proxy.Client(t)
	c := connectAlone(t, rdb)
	proxy.HoldReplies()
	returnsAtDeadline(t, "Do", func(ctx context.Context) error { return c.Do(ctx, "k", nothing) })
	proxy.Resume()
	expect.OK(t, connect(t, server.Client(t)).Do(timeout(t, time.Minute), "k", nothing))
}

func TestALoneCallWhoseReplyIsLostIsRepeated(t *testing.T) {
	t.Parallel()
	proxy := testserver.NewProxy(t, testserver.StartRedis(t).Addr)
	rdb := proxy.Client(t)
	c := connectAlone(t, rdb)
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
	c := connectAlone(t, rdb)
	var hook releaseCounter
	rdb.AddHook(&hook)
	for range calls {
		expect.OK(t, c.Do(t.Context(), "k", nothing))
	}
	expect.Equal(t, "releases seen", hook.Load(), calls)
}
