package redisstore

import (
	"context"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
)

// swapScript is a hook that runs its own source in place of the store's script.
type swapScript struct{ source atomic.Pointer[string] }

func (*swapScript) DialHook(next redis.DialHook) redis.DialHook { return next }

func (s *swapScript) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return func(ctx context.Context, cmds []redis.Cmder) error {
		s.swap(cmds...)
		return next(ctx, cmds)
	}
}

func (s *swapScript) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		s.swap(cmd)
		return next(ctx, cmd)
	}
}

func (s *swapScript) swap(cmds ...redis.Cmder) {
	for _, cmd := range cmds {
		if source := s.source.Load(); source != nil && cmd.Name() == "evalsha" {
			cmd.Args()[0], cmd.Args()[1] = "eval", *source
		}
	}
}

// failAt makes the script fail where it reaches the given text.
func (s *swapScript) failAt(t *testing.T, text string) {
	expect.Equal(t, "places of the text", strings.Count(script, text), 1)
	s.source.Store(new(strings.Replace(script, text, "error('a longer path was taken')\n"+text, 1)))
}

// A short path that fails leaves its operation to the next, so no other test would notice.
func TestTheShortPathsAreTaken(t *testing.T) {
	rdb, hook := byScript.start(t).Client(t), new(swapScript)
	rdb.AddHook(hook)
	rig := storetest.NewRig(t, opener(rdb))
	do := func(want store.State, op store.Op) {
		t.Helper()
		expect.Equal(t, "state", rig.Do(op).State, want)
	}
	asJob := func(id string) store.Acquire {
		op := mutex("m", id)
		op.Job = "jobs/default/1"
		return op
	}
	do(store.Held, mutex("m", "a"))
	do(store.Waiting, mutex("m", "b"))

	hook.failAt(t, lua("prelude"))
	do(store.Held, mutex("free", "a"))
	do(store.Released, store.Release{Lock: "free", ID: "a"})

	hook.failAt(t, "general = general or load_general()")
	try := mutex("m", "try")
	try.Try = true
	do(store.Busy, try)
	do(store.Waiting, asJob("c"))
	do(store.Parked, store.Park{Lock: "m", ID: "c", Job: asJob("").Job, Keep: time.Hour, Grace: time.Minute})
	do(store.Waiting, mutex("m", "d"))
	do(store.Released, store.Release{Lock: "m", ID: "a"})
	do(store.Released, store.Release{Lock: "m", ID: "b"})
	do(store.Held, asJob("c2"))

	if _, err := rig.Try(store.Pause{Lock: "m", For: time.Second}); err == nil || !strings.Contains(err.Error(), "a longer path") {
		t.Fatalf("an operation with no short path gave %v", err)
	}
}
