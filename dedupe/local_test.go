package dedupe_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

type getter interface {
	Get(context.Context, string, func(context.Context) (string, error)) (string, error)
}

// awaitValue waits until a Get of "k" gives want. A miss loads "loaded".
func awaitValue(t *testing.T, cache getter, want string) {
	t.Helper()
	testserver.Eventually(t, "the value is "+want, func() bool {
		got, _ := cache.Get(t.Context(), "k", gives("loaded"))
		return got == want
	})
}

// awaitLocal waits until a Get of "k" gives want without reading Redis.
func awaitLocal(t *testing.T, server *testserver.Redis, cache getter, want string) {
	t.Helper()
	reads := func() int { return server.Count(t, "cmdstat_get") + server.Count(t, "cmdstat_mget") }
	testserver.Eventually(t, "a local hit gives "+want, func() bool {
		before := reads()
		got, _ := cache.Get(t.Context(), "k", gives("loaded"))
		return got == want && reads() == before
	})
}

var forLong = []dedupe.Option{dedupe.WithTTL(time.Hour), dedupe.WithLocal(10, time.Hour)}

func TestAChangeAnywhereInvalidatesALocalTier(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	reader, writer := newProcess[string](t, server.Client(t), forLong...), newProcess[string](t, server.Client(t), dedupe.WithTTL(time.Hour))
	awaitLocal(t, server, reader, "loaded")
	expect.OK(t, writer.Set(t.Context(), "k", "set"))
	awaitLocal(t, server, reader, "set")
	expect.OK(t, writer.Delete(t.Context(), "k"))
	awaitLocal(t, server, reader, "loaded")

	expect.OK(t, writer.Group("g").Set(t.Context(), "k", "set"))
	awaitLocal(t, server, reader.Group("g"), "set")
	expect.OK(t, writer.Group("g").DeleteAll(t.Context()))
	awaitLocal(t, server, reader.Group("g"), "loaded")
}

func TestALocalTierThatMayHaveMissedAMessageIsEmptied(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*testing.T, *testserver.Redis, *testserver.Proxy){
		"a broken connection": func(t *testing.T, server *testserver.Redis, _ *testserver.Proxy) {
			server.Do(t, "client", "kill", "type", "pubsub")
		},
		"a lost echo": func(_ *testing.T, _ *testserver.Redis, proxy *testserver.Proxy) { proxy.Swallow("publish", 1) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			server := testserver.StartRedis(t)
			proxy := testserver.NewProxy(t, server.Addr)
			p := newProcess[string](t, proxy.Client(t), forLong...)
			expect.OK(t, p.Set(t.Context(), "k", "old"))
			awaitLocal(t, server, p, "old")
			server.Do(t, "del", entryKey) // of which no message tells
			fault(t, server, proxy)
			awaitLocal(t, server, p, "loaded")
		})
	}
}

func TestALocalEntryEndsAtItsAge(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	p := newProcess[string](t, server.Client(t), dedupe.WithTTL(time.Hour), dedupe.WithLocal(10, 500*time.Millisecond))
	expect.OK(t, p.Set(t.Context(), "k", "old"))
	awaitLocal(t, server, p, "old")
	server.Do(t, "del", entryKey)
	awaitValue(t, p, "loaded")
}

func TestWithoutPubSubTheLocalTierIsOffAndSaysSo(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	p := newProcess[string](t, server.ClientAs(t, "~* resetchannels +@all"), forLong...)
	err := p.Set(t.Context(), "k", "old")
	if wantError(t, err, core.ErrRefused); !strings.Contains(err.Error(), "refuses to publish") {
		t.Errorf("the error is %q", err)
	}
	awaitValue(t, p, "old")
	testserver.Eventually(t, "a warning", func() bool { return p.logs.FilterMessageSnippet("WithLocal is off").Len() > 0 })
	awaitValue(t, p, "old")
	server.Do(t, "del", entryKey)
	wantValue(t, p.get(t, gives("loaded")), "loaded")
}

func TestAWriteToAGroupThatRedisHasEvictedInvalidatesALocalTier(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	reader, writer := newProcess[string](t, server.Client(t), forLong...), newProcess[string](t, server.Client(t), dedupe.WithTTL(time.Hour))
	awaitLocal(t, server, reader.Group("g"), "loaded")
	server.Do(t, "flushall")
	expect.OK(t, reader.Group("g").Set(t.Context(), "k", "own"))
	if got, _ := reader.Group("g").Get(t.Context(), "k", gives("loaded")); got != "own" {
		t.Fatalf("got %q after its own Set", got)
	}
	awaitLocal(t, server, reader.Group("g"), "own")
	server.Do(t, "flushall")
	expect.OK(t, writer.Group("g").Set(t.Context(), "k", "other"))
	awaitLocal(t, server, reader.Group("g"), "other")
}
