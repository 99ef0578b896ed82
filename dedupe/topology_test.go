package dedupe_test

import (
	"context"
	"net"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/dedupe"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// wrappedClient hides a client's Go type, as an application's own wrapper does.
type wrappedClient struct{ redis.UniversalClient }

// exercise shares a failure and then a value between two processes.
func exercise(t *testing.T, loader, waiter *process[string]) {
	t.Helper()
	src := newSource()
	for _, answer := range []result[string]{{err: errSource}, {value: "v"}} {
		first := loader.start(t.Context(), src.load)
		testserver.Receive(t, src.began)
		second := waiter.join(t, 1, src.load)[0]
		src.answers <- answer
		testserver.Receive(t, first)
		if got := testserver.Receive(t, second); got.value != answer.value || (got.err == nil) != (answer.err == nil) {
			t.Fatalf("the waiter got %v, want %v", got, answer)
		}
	}
	src.wantCalls(t, 2)
	expect.OK(t, waiter.Delete(t.Context(), "k"))
}

func TestAnACLUserConfinedToThePrefixCanDoEverything(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	expect.OK(t, server.Client(t).Do(t.Context(), "acl", "setuser", "app", "on", ">secret",
		"~qlock:*", "&qlock:*", "+@all", "-@dangerous").Err())
	connect := func() *process[string] {
		rdb := redis.NewClient(&redis.Options{Addr: server.Addr, Username: "app", Password: "secret"})
		t.Cleanup(func() { _ = rdb.Close() })
		return newProcess[string](t, rdb)
	}
	exercise(t, connect(), connect())
}

// startCluster runs two primaries, the first with the lower half of the slots.
func startCluster(t *testing.T) (nodes [2]*testserver.Redis, connect func(readOnly bool) *redis.ClusterClient) {
	t.Helper()
	for i := range nodes {
		_, bus, _ := net.SplitHostPort(testserver.FreeAddr(t))
		nodes[i] = testserver.StartRedis(t, "--cluster-enabled", "yes", "--cluster-port", bus, "--cluster-require-full-coverage", "no")
		expect.OK(t, nodes[i].Client(t).ClusterAddSlotsRange(t.Context(), i*8192, i*8192+8191).Err())
		if i > 0 {
			host, port, _ := net.SplitHostPort(nodes[i].Addr)
			expect.OK(t, nodes[0].Client(t).Do(t.Context(), "cluster", "meet", host, port, bus).Err())
		}
	}
	for _, node := range nodes {
		rdb := node.Client(t)
		testserver.Eventually(t, "the cluster forms", func() bool {
			info := rdb.ClusterInfo(t.Context()).Val()
			return strings.Contains(info, "cluster_state:ok") && strings.Contains(info, "cluster_slots_ok:16384")
		})
	}
	return nodes, func(readOnly bool) *redis.ClusterClient {
		rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: []string{nodes[0].Addr, nodes[1].Addr}, ReadOnly: readOnly})
		t.Cleanup(func() { _ = rdb.Close() })
		return rdb
	}
}

func TestAClusterTakesAnyNameAndKey(t *testing.T) {
	t.Parallel()
	_, connect := startCluster(t)
	p := newProcess[string](t, connect(false))
	exercise(t, p, newProcess[string](t, connect(true)))

	odd := []string{"{}", "{a}", "{", "}{", "a{b}c{d}"}
	for _, name := range odd {
		cache := dedupe.New[string](p.locks, p.rdb, name, dedupe.WithRedisTimeout(testserver.Timeout))
		for _, key := range odd {
			for _, load := range []string{name + key, "not cached"} {
				if got, err := cache.Get(t.Context(), key, gives(load)); err != nil || got != name+key {
					t.Errorf("Get(%q) in %q = %q, %v", key, name, got, err)
				}
			}
		}
	}
}

func TestAClientThatReadsFromReplicasStillReadsEntriesOnThePrimary(t *testing.T) {
	t.Parallel()
	_, connect := startCluster(t)
	rdb := connect(true)
	rdb.AddHook(after(func(cmd redis.Cmder) {
		if cmd.Name() == "get" {
			t.Error("sent a GET, which a replica may answer")
		}
	}))
	for _, client := range []redis.UniversalClient{rdb, wrappedClient{rdb}} {
		p := newProcess[string](t, client)
		expect.OK(t, p.Set(t.Context(), "k", "v"))
		wantValue(t, p.get(t, fails(errSource)), "v")
	}
}

func TestOneHungClusterNodeDoesNotCostTheOthersTheirHits(t *testing.T) {
	t.Parallel()
	nodes, connect := startCluster(t)
	p := newProcess[string](t, wrappedClient{connect(false)}, dedupe.WithRedisTimeout(3*time.Second))
	const onFirst, onSecond = "{b}", "{a}" // slots 3300 and 15495
	expect.OK(t, p.Set(t.Context(), onFirst, "cached"))
	expect.OK(t, p.Set(t.Context(), onSecond, "cached"))
	nodes[1].Freeze()
	defer nodes[1].Thaw()

	ctx, cancel := context.WithTimeout(t.Context(), testserver.Timeout)
	defer cancel()
	for range 100 {
		for key, want := range map[string]string{onFirst: "cached", onSecond: "loaded"} {
			if got, err := p.Get(ctx, key, gives("loaded")); err != nil || got != want {
				t.Fatalf("Get(%q) = %q, %v; want %q", key, got, err, want)
			}
		}
	}
}
