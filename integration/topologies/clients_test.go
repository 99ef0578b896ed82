package topologies

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// The ways in which applications wrap a client.
type (
	wrapped       struct{ redis.UniversalClient }
	hiddenClient  = redis.UniversalClient
	wrappedHidden struct{ hiddenClient }
)

func autoPipelined(t *testing.T, rdb redis.UniversalClient) redis.UniversalClient {
	t.Helper()
	auto, err := rdb.AutoPipeline()
	expect.OK(t, err)
	return auto
}

func wrappings(t *testing.T, rdb redis.UniversalClient) map[string]redis.UniversalClient {
	return map[string]redis.UniversalClient{
		"a struct": wrapped{rdb}, "two structs": &wrappedHidden{wrapped{rdb}}, "an auto-pipeline": autoPipelined(t, rdb),
	}
}

// hook sees each single command before it is sent, and can fail it.
type hook func(redis.Cmder) error

func (hook) DialHook(next redis.DialHook) redis.DialHook { return next }

func (hook) ProcessPipelineHook(next redis.ProcessPipelineHook) redis.ProcessPipelineHook {
	return next
}

func (h hook) ProcessHook(next redis.ProcessHook) redis.ProcessHook {
	return func(ctx context.Context, cmd redis.Cmder) error {
		if err := h(cmd); err != nil {
			return err
		}
		return next(ctx, cmd)
	}
}

// withoutHello keeps the driver's greeting from twemproxy, which hangs up on it.
func withoutHello(cmd redis.Cmder) error {
	if cmd.Name() == "hello" {
		return redis.ErrNoScript // the driver goes on after any reply that is an error
	}
	return nil
}

// prefixKeys moves the keys of scripts under a prefix.
func prefixKeys(cmd redis.Cmder) error {
	if args := cmd.Args(); strings.HasPrefix(cmd.Name(), "eval") {
		keys, _ := args[2].(int)
		for i := range keys {
			args[3+i] = fmt.Sprint("app:", args[3+i])
		}
	}
	return nil
}

// takeMany takes n locks at once, so that their requests share batches.
func takeMany(t *testing.T, locks *core.Client, prefix string, n int) {
	t.Helper()
	var wg sync.WaitGroup
	for i := range n {
		wg.Go(func() {
			if _, err := locks.TryAcquire(t.Context(), prefix+strconv.Itoa(i)); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
}

func TestBehindAShardingProxyEachLockStaysOnItsShard(t *testing.T) {
	t.Parallel()
	proxy := testserver.StartTwemproxy(t, testserver.StartRedis(t), testserver.StartRedis(t))
	connect := func() *core.Client {
		rdb := closing(t, redis.NewClient(&redis.Options{Addr: proxy, Protocol: 2, DisableIdentity: true}))
		rdb.AddHook(hook(withoutHello))
		return locktest.Client(t, rdb, patient)
	}
	a, b := connect(), connect()
	for _, round := range []string{"before the probe ", "after the probe "} {
		takeMany(t, a, round, 100)
		for i := range 100 {
			if _, err := b.TryAcquire(t.Context(), round+strconv.Itoa(i)); !errors.Is(err, core.ErrBusy) {
				t.Fatalf("a second request for a held lock got %v", err)
			}
		}
	}
	handOff(t, a, b, "k")
	if _, err := a.Sweep(t.Context(), ""); !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "sharding proxy") {
		t.Errorf("a listing: %v", err)
	}
}

func TestOnOneServerLocksShareScriptCalls(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	locks, round := locktest.Client(t, server.Client(t), patient), 0
	testserver.Eventually(t, "100 requests take fewer calls", func() bool {
		round++
		before := server.Count(t, "cmdstat_evalsha")
		takeMany(t, locks, strconv.Itoa(round)+":", 100)
		return server.Count(t, "cmdstat_evalsha")-before < 90
	})
}

func TestAWrappedClientIsKnownForWhatItIs(t *testing.T) {
	t.Parallel()
	server, c := testserver.StartRedis(t), testserver.StartCluster(t, 3, false)
	for topology, rdb := range map[string]redis.UniversalClient{"one server": server.Client(t), "a cluster": clusterClient(t, c)} {
		for wrapping, client := range wrappings(t, rdb) {
			name := topology + " in " + wrapping
			t.Run(name, func(t *testing.T) {
				locks := locktest.Client(t, client, patient)
				takeMany(t, locks, name, 30)
				if n := len(listed(t, locks, name)); n != 30 {
					t.Errorf("%d of 30 locks are listed", n)
				}
				handOff(t, locks, locks, "k")
				confirmed := locktest.Client(t, client, core.WithReplicas(1), core.WithLivenessTimeout(time.Second))
				if _, err := confirmed.TryAcquire(t.Context(), name); !errors.Is(err, core.ErrUnavailable) {
					t.Errorf("with no replica to confirm it, a request got %v", err)
				}
			})
		}
	}

	ring := closing(t, redis.NewRing(&redis.RingOptions{Addrs: map[string]string{"a": server.Addr}}))
	for _, client := range []redis.UniversalClient{wrapped{ring}, &wrappedHidden{ring}} {
		if _, err := core.New(client); !errors.Is(err, core.ErrInvalid) || !strings.Contains(err.Error(), "Ring") {
			t.Errorf("a Ring in a %T: %v", client, err)
		}
	}
}

func TestAPlainClientOfOneClusterNodeIsToldSo(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, false)
	locks := locktest.Client(t, c.Shards[0].Primary.Client(t))
	err := locks.Do(t.Context(), nameOn(t, c, c.Shards[1], "k"), func(context.Context) error { return nil }, core.FailOpen())
	_, listing := locks.Sweep(t.Context(), "")
	for _, err := range []error{err, listing} {
		if !errors.Is(err, core.ErrRefused) || !strings.Contains(err.Error(), "ClusterClient") {
			t.Errorf("got %v, want a refusal that names the right client", err)
		}
	}
}

func TestLocksWorkWhileTheApplicationHasEveryConnection(t *testing.T) {
	t.Parallel()
	const poolSize, liveness = 4, 2 * time.Second
	single := func(t *testing.T) (*redis.Client, *testserver.Redis) {
		server := testserver.StartRedis(t)
		return redis.NewClient(&redis.Options{Addr: server.Addr, PoolSize: poolSize, PipelinePoolSize: -1}), server
	}
	for name, connect := range map[string]func(t *testing.T) (redis.UniversalClient, *testserver.Redis){
		"one server": func(t *testing.T) (redis.UniversalClient, *testserver.Redis) { return single(t) },
		"wrapped, with a hook that changes keys": func(t *testing.T) (redis.UniversalClient, *testserver.Redis) {
			rdb, server := single(t)
			rdb.AddHook(hook(prefixKeys))
			return wrapped{rdb}, server
		},
		"sentinel": func(t *testing.T) (redis.UniversalClient, *testserver.Redis) {
			s := testserver.StartSentinel(t)
			options := &redis.FailoverOptions{MasterName: testserver.SentinelGroup, SentinelAddrs: []string{s.Addr}, PoolSize: poolSize}
			return redis.NewFailoverClient(options), s.Primary
		},
		"cluster": func(t *testing.T) (redis.UniversalClient, *testserver.Redis) {
			c := testserver.StartCluster(t, 1, false)
			return redis.NewClusterClient(&redis.ClusterOptions{Addrs: c.Addrs(), PoolSize: poolSize}), c.Shards[0].Primary
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			rdb, server := connect(t)
			var blocked sync.WaitGroup
			t.Cleanup(blocked.Wait) // closing the client ends them
			locks := locktest.Client(t, closing(t, rdb), core.WithLivenessTimeout(liveness))
			lease := acquire(t, locks, "k")
			for range poolSize {
				blocked.Go(func() { rdb.BLPop(context.Background(), 0, "nothing") })
			}
			testserver.Eventually(t, "the pool is taken", func() bool { return server.Count(t, "blocked_clients") == poolSize })

			outlast(t, liveness*3/2, lease)
			lease = passOn(t, lease, enqueue(t, locks, "k"))

			// In a cluster an echo can share the release's pipeline, which then counts as sent twice.
			server.Do(t, "flushall")
			if err := lease.Release(t.Context()); !errors.Is(err, core.ErrLost) && name != "cluster" {
				t.Errorf("the release of a lock that Redis lost: %v", err)
			}
		})
	}
}
