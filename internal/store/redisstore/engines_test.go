package redisstore

import (
	"context"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// engine is what applies a store's operations.
type engine string

const byScript, byModule, byEither engine = "script", "module", "mixed"

func (e engine) start(t *testing.T) *testserver.Redis {
	if e == byScript {
		return testserver.StartRedis(t, testserver.WithoutModule)
	}
	return testserver.StartRedis(t, testserver.WithModule(t)...)
}

// opener returns stores that use the engine from the start. The module may not leave them to the script.
func (e engine) opener(t *testing.T, rdb *redis.Client) storetest.Opener {
	open := opener(rdb)
	if e == byScript {
		return open
	}
	hook := &moduleHook{t: t, mixed: e == byEither, random: rand.New(rand.NewPCG(1, 2))}
	rdb.AddHook(hook)
	t.Cleanup(func() { expect.Equal(t, "the module was used", hook.used.Load(), true) })
	return func(tb testing.TB, clock store.Clock, listener store.Listener) store.Store {
		s := open(tb, clock, listener).(*Store)
		testserver.Eventually(tb, "the store finds the module", func() bool {
			_, _ = s.nodes.First.look(tb.Context())
			return s.nodes.First.module.inUse.Load()
		})
		return s
	}
}

// moduleHook fails the test if the module declines an operation. If mixed, it gives half of the calls to the script.
type moduleHook struct {
	t      *testing.T
	mixed  bool
	used   atomic.Bool
	mu     sync.Mutex
	random *rand.Rand
}

func (*moduleHook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (h *moduleHook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		h.swap(cmd)
		err := next(ctx, cmd)
		h.check(cmd, err)
		return err
	}
}

func (h *moduleHook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		for _, cmd := range cmds {
			h.swap(cmd)
			defer func() { h.check(cmd, cmd.Err()) }()
		}
		return next(ctx, cmds)
	}
}

func (h *moduleHook) swap(cmd redis.Cmder) {
	h.mu.Lock()
	defer h.mu.Unlock()
	switch args := cmd.Args(); {
	case cmd.Name() != wire.Command, slices.Contains(args, any(wire.KeyVerb)):
	case h.mixed && h.used.Load() && h.random.IntN(2) == 0:
		args[0], args[1] = "evalsha", scriptSHAArg // the last argument is one that the script does not read
	default:
		h.used.Store(true)
	}
}

func (h *moduleHook) check(cmd redis.Cmder, err error) {
	if cmd.Name() == wire.Command && (redisx.IsReply(err) || strings.Contains(cmd.String(), wire.Declined+wire.Separator)) {
		h.t.Errorf("the module has declined %v: %v", cmd, err)
	}
}

func eachEngine(t *testing.T, test func(*testing.T, *redis.Client, storetest.Opener)) {
	for _, e := range []engine{byScript, byModule, byEither} {
		t.Run(string(e), func(t *testing.T) {
			t.Parallel()
			server := e.start(t)
			test(t, server.Client(t), e.opener(t, server.Client(t)))
		})
	}
}
