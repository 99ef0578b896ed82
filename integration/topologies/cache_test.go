package topologies

import (
	"context"
	"fmt"
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// These need a newer go-redis than the one with which package dedupe is tested.

func TestAClientSideCacheCannotHideADelete(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks, slow := locktest.Client(t, server.Client(t)), dedupe.WithRedisTimeout(testserver.Timeout)
	caching := closing(t, redis.NewClient(&redis.Options{Addr: server.Addr, Protocol: 3, ClientSideCacheConfig: &redis.ClientSideCacheConfig{}}))
	reader, writer := dedupe.New[string](locks, caching, "c", slow), dedupe.New[string](locks, server.Client(t), "c", slow)
	wantValue := func(want string) {
		t.Helper()
		if got, err := reader.Get(t.Context(), "k", func(context.Context) (string, error) { return "new", nil }); err != nil || got != want {
			t.Fatalf("got %q, %v; want %q", got, err, want)
		}
	}
	for range 50 {
		expect.OK(t, writer.Set(t.Context(), "k", "old"))
		wantValue("old")
		expect.OK(t, writer.Delete(t.Context(), "k"))
		wantValue("new")
	}
}

func TestACacheRefusesAMultiDBClient(t *testing.T) {
	t.Parallel()
	locks := locktest.Client(t, testserver.StartRedis(t).Client(t))
	defer func() {
		if got := fmt.Sprint(recover()); !strings.Contains(got, "MultiDBClient") {
			t.Errorf("New panicked with %q", got)
		}
	}()
	dedupe.New[int](locks, new(redis.MultiDBClient), "n")
}
