package topologies

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestEveryWayToConnectWorks(t *testing.T) {
	t.Parallel()
	server, secure, config := testserver.StartRedisTLS(t)
	for name, options := range map[string]redis.Options{
		"RESP2":      {Addr: server.Addr, Protocol: 2},
		"RESP3":      {Addr: server.Addr, Protocol: 3},
		"TLS":        {Addr: secure, TLSConfig: config},
		"database 5": {Addr: server.Addr, DB: 5},
	} {
		t.Run(name, func(t *testing.T) {
			server.Do(t, "flushall")
			rdb := closing(t, redis.NewClient(&options))
			a, b := locktest.Client(t, rdb, patient), locktest.Client(t, rdb, patient)
			handOffByNotification(t, a, b, "k", server)
			exercise(t, a, b)
			newCaches(a, b, rdb).expectLoads(t, "k", 1)
			if options.DB != 0 && server.Do(t, "dbsize") != "0" {
				t.Error("database 0 was written to")
			}
		})
	}
}

func TestLocksSurviveScriptFlush(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 1, false)
	server := c.Shards[0].Primary
	for name, rdb := range map[string]redis.UniversalClient{"single": server.Client(t), "cluster": clusterClient(t, c)} {
		locks := locktest.Client(t, rdb, patient)
		holder := acquire(t, locks, name)
		server.Do(t, "script", "flush")
		w := enqueue(t, locks, name)
		server.Do(t, "script", "flush")
		release(t, passOn(t, holder, w))
	}
}

func TestAFullServerStillRenewsAndReleases(t *testing.T) {
	t.Parallel()
	const liveness = 2 * time.Second
	server := testserver.StartRedis(t)
	locks := locktest.Client(t, server.Client(t), core.WithLivenessTimeout(liveness))
	single, contended := acquire(t, locks, "single"), acquire(t, locks, "contended")
	first, second := enqueue(t, locks, "contended"), enqueue(t, locks, "contended")

	server.Do(t, "config", "set", "maxmemory", "1")
	if _, err := locks.TryAcquire(t.Context(), "new"); !errors.Is(err, core.ErrUnavailable) || !strings.Contains(err.Error(), "OOM") {
		t.Errorf("a new lock on a full server: %v", err)
	}
	outlast(t, liveness*3/2, single, contended)
	release(t, single)
	release(t, passOn(t, passOn(t, contended, first), second))
	if left := listed(t, locks, ""); len(left) != 0 {
		t.Errorf("still in use: %+v", left)
	}
}

func TestCheckReportsWhatEndangersLocks(t *testing.T) {
	t.Parallel()
	server := testserver.StartRedis(t)
	expect := func(locks *core.Client, want ...string) {
		t.Helper()
		if got := dangers(t, locks); !slices.Equal(got, want) {
			t.Errorf("Check warns of %q, want %q", got, want)
		}
	}
	locks := locktest.Client(t, server.Client(t))
	expect(locks)
	expect(locktest.Client(t, server.Client(t), core.WithReplicas(1)), "replication", "locking")
	expect(locktest.Client(t, server.StartReplica(t).Client(t)), "replication", "acl", "locking")
	expect(locktest.Client(t, server.ClientAs(t, "~* &* +@all -zlexcount")), "acl")
	expect(locktest.Client(t, server.ClientAs(t, "~* resetchannels +@all")), "pubsub")
	server.Do(t, "config", "set", "maxmemory-policy", "volatile-lru")
	expect(locks, "eviction")

	c := testserver.StartCluster(t, 2, false)
	for i, shard := range c.Shards {
		shard.Primary.Do(t, "config", "set", "maxmemory-policy", "allkeys-lru")
		if got := dangers(t, locktest.Client(t, clusterClient(t, c))); len(got) != i+1 {
			t.Errorf("with %d evicting primaries Check warns of %q", i+1, got)
		}
	}
}
