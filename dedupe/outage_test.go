package dedupe_test

import (
	"context"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestEveryCallEndsWithItsContextWhileRedisHangs(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	// With no time-outs of its own, this client would block for ever.
	rdb := redis.NewClient(&redis.Options{Addr: server.Addr, ReadTimeout: -1})
	defer func() { expect.OK(t, rdb.Close()) }()
	p := newProcess[string](t, rdb, dedupe.WithRedisTimeout(time.Hour))
	expect.OK(t, p.Set(t.Context(), "k", "v"))
	server.Freeze()
	defer server.Thaw()

	for _, call := range []func(context.Context) error{
		func(ctx context.Context) error { return (<-p.start(ctx, gives("v"))).err },
		func(ctx context.Context) error { return p.Set(ctx, "k", "v") },
		func(ctx context.Context) error { return p.Delete(ctx, "k") },
	} {
		ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
		done := make(chan error, 1)
		go func() { done <- call(ctx) }()
		wantError(t, testserver.Receive(t, done), context.DeadlineExceeded)
		cancel()
	}
}

func TestInAnOutageGetsSkipRedisUntilItIsBack(t *testing.T) {
	t.Parallel()
	for name, hang := range map[string]bool{"hung": true, "stopped": false} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t)
			rdb := server.Client(t)
			p := newProcess[string](t, rdb, dedupe.WithRedisTimeout(time.Second))
			testserver.Eventually(t, "a Set succeeds", func() bool { return p.Set(t.Context(), "k", "cached") == nil })
			if hang {
				server.Freeze()
			} else {
				server.Kill()
			}

			// Were each to wait out the time-out, these would take 1,000 s.
			ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
			defer cancel()
			for range 1000 {
				wantValue(t, <-p.start(ctx, gives("loaded")), "loaded")
			}
			if !slices.Contains(p.tally.all(), "test bypass") {
				t.Error("no bypass was observed")
			}
			p.wantWarning(t, "does not answer")
			wantError(t, p.Delete(t.Context(), "other"), core.ErrUnavailable)
			wantError(t, p.Set(t.Context(), "other", "v"), core.ErrUnavailable)

			if hang {
				server.Thaw()
			} else {
				server.Start(t)
			}
			testserver.Eventually(t, "values are cached again", func() bool {
				p.get(t, gives("cached"))
				// Redis may be back only for this Get, which must then cache nothing.
				return p.get(t, fails(errSource)).value == "cached"
			})
		})
	}
}

func TestInAnOutageCallersShareTheNextLoadOfTheirProcess(t *testing.T) {
	t.Parallel()
	server, src := testserver.StartRedis(t), newSource()
	p := newProcess[string](t, server.Client(t), dedupe.WithRedisTimeout(100*time.Millisecond))
	server.Kill()
	first := p.start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	later := p.join(t, 20, src.load)
	src.wantCalls(t, 1)

	// A Delete elsewhere could have come between the first load and these callers.
	src.give("first")
	src.give("second")
	wantValue(t, testserver.Receive(t, first), "first")
	wantAll(t, later, "second")
	src.wantCalls(t, 2)
}

func TestAnOutageDuringALoadStrandsNobody(t *testing.T) {
	t.Parallel()
	server, src := testserver.StartRedis(t), newSource()
	opts := []dedupe.Option{dedupe.WithRedisTimeout(3 * time.Second), dedupe.WithLoadTimeout(time.Hour)}
	loader, waiter := newProcess[string](t, server.Client(t), opts...), newProcess[string](t, server.Client(t), opts...)
	first := loader.start(t.Context(), src.load)
	testserver.Receive(t, src.began)
	pending := waiter.join(t, 3, gives("own"))

	server.Kill()
	wantAll(t, pending, "own")
	src.give("v")
	wantValue(t, testserver.Receive(t, first), "v")
}

func TestAFullRedisStillServesHitsAndMisses(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	expect.OK(t, p.Set(t.Context(), "k", "cached"))
	expect.OK(t, p.rdb.ConfigSet(t.Context(), "maxmemory", "1").Err())
	if got, err := p.Get(t.Context(), "other", gives("loaded")); err != nil || got != "loaded" {
		t.Errorf("Get = %q, %v; want the loader's value", got, err)
	}
	wantValue(t, p.get(t, gives("loaded")), "cached")
	expect.OK(t, p.Delete(t.Context(), "k"))
}

func TestValuesAreStoredAfterAScriptFlush(t *testing.T) {
	t.Parallel()
	p := fleet(t, 1)[0]
	var loads atomic.Int32
	for range 2 {
		wantValue(t, p.get(t, func(ctx context.Context) (string, error) {
			loads.Add(1)
			return "v", p.rdb.ScriptFlush(ctx).Err()
		}), "v")
	}
	if loads.Load() != 1 {
		t.Errorf("the loader ran %d times, want 1", loads.Load())
	}
}
