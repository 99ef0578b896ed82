package topologies

import (
	"context"
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestCluster(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 3, false)
	connect := func(t *testing.T) *core.Client { return locktest.Client(t, clusterClient(t, c), patient) }

	t.Run("locks spread over the primaries and are all listed", func(t *testing.T) {
		const n = 300
		locks := connect(t)
		for i := range n {
			acquire(t, locks, "spread:"+strconv.Itoa(i))
		}
		for _, node := range c.Nodes() {
			if keys, _ := strconv.Atoi(node.Do(t, "dbsize")); keys < n/4 {
				t.Errorf("%s has %d of %d locks", node.Addr, keys, n)
			}
		}
		if got := len(listed(t, connect(t), "spread:")); got != n {
			t.Errorf("%d of %d locks are listed", got, n)
		}
	})

	t.Run("hand-offs send nothing to other nodes", func(t *testing.T) {
		if !hasShardChannels(t, c) {
			t.Skip("this server has no sharded Pub/Sub")
		}
		a, b := connect(t), connect(t)
		for _, shard := range c.Shards {
			name := nameOn(t, c, shard, "quiet")
			handOffByNotification(t, a, b, name, c.Nodes()...)
			broadcasts, local := total(t, "cmdstat_publish", c.Nodes()...), shard.Primary.Count(t, "cmdstat_spublish")
			const turns = 20
			for range turns {
				handOff(t, a, b, name)
			}
			if n := total(t, "cmdstat_publish", c.Nodes()...) - broadcasts; n != 0 {
				t.Errorf("%d messages went to every node", n)
			}
			if n := shard.Primary.Count(t, "cmdstat_spublish") - local; n < turns {
				t.Errorf("%d hand-offs sent %d shard messages", turns, n)
			}
		}
	})

	t.Run("odd names work", func(t *testing.T) {
		a, b := connect(t), connect(t)
		for _, name := range oddNames {
			holder := acquire(t, a, name)
			w := enqueue(t, b, name)
			if info := listed(t, b, name)[name]; info.Holders != 1 || info.Waiting != 1 {
				t.Errorf("%q is listed as %+v", name, info)
			}
			release(t, passOn(t, holder, w))
		}
	})

	t.Run("a prefix with a hash tag works", func(t *testing.T) {
		tagged := func() *core.Client { return locktest.Client(t, clusterClient(t, c), patient, core.WithPrefix("{app}")) }
		handOffByNotification(t, tagged(), tagged(), "k", c.Nodes()...)
	})

	t.Run("every operation works", func(t *testing.T) { exercise(t, connect(t), connect(t)) })
}

var oddNames = []string{"{user}:1", "{}", "{}{a}", "{", "}", "a}b{c", "{{a}}", "a b\n", "\x00\xff", "*[?\\", strings.Repeat("é", 512)}

func hasShardChannels(t *testing.T, c *testserver.Cluster) bool {
	return !strings.HasPrefix(c.Shards[0].Primary.Info(t, "redis_version"), "6.")
}

func TestEverythingSurvivesTheFailoverOfAClusterPrimary(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 3, true)
	shard, rdb := c.Shards[1], clusterClient(t, c)
	// The promoted replica would keep patient clients waiting for their whole liveness timeout.
	connect := func() *core.Client { return locktest.Client(t, clusterClient(t, c), patient, core.WithoutQuarantine()) }
	a, b := connect(), connect()
	name, jobs, probe := nameOn(t, c, shard, "k"), nameOn(t, c, shard, "jobs"), nameOn(t, c, shard, "probe")
	holder, jobsHolder := acquire(t, a, name), acquire(t, a, jobs)
	w := enqueue(t, b, name)
	worker := locktest.Client(t, clusterClient(t, c))
	await := parkJobs(t, worker, jobs)
	cache := newCaches(a, b, rdb)
	const entries = 12 // enough for some to be on each shard
	for i := range entries {
		cache.expectLoads(t, strconv.Itoa(i), 1)
	}
	shard.Replica.AwaitSync(t, shard.Primary)

	c.Crash(t, shard)
	reconnect(t, probe, a, b)
	if all := listed(t, a, ""); all[name].Waiting != 1 || all[jobs].Parked != 4 {
		t.Errorf("listed after the failover: %+v", all)
	}
	release(t, passOn(t, holder, w))
	release(t, jobsHolder)
	await()
	for i := range entries {
		testserver.Eventually(t, "the cache hits again", func() bool { return cache.get(t, strconv.Itoa(i)) == 0 })
		cache.expectLoads(t, "new"+strconv.Itoa(i), 1)
	}
	expect.OK(t, worker.Close())
	handOffByNotification(t, b, a, name, shard.Primary)
}

func TestOnePrimarysOutageOpensOnlyItsOwnBreaker(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, false)
	sick, well := c.Shards[0], c.Shards[1]
	opened := make(chan string, 1000)
	const liveness = 3 * time.Second
	locks := locktest.Client(t, clusterClient(t, c), core.WithLivenessTimeout(liveness),
		core.WithBreaker(core.Breaker{Timeout: time.Second, Failures: 2}),
		core.WithObserver(core.ObserverFunc(func(_ context.Context, e core.Event) {
			if e.Breaker == "open" {
				opened <- e.Node
			}
		})))
	there, here := nameOn(t, c, sick, "k"), nameOn(t, c, well, "k")
	lost, kept := acquire(t, locks, nameOn(t, c, sick, "held")), acquire(t, locks, nameOn(t, c, well, "held"))

	sick.Primary.Freeze()
	testserver.Eventually(t, "the breaker opens", func() bool {
		_, err := locks.TryAcquire(t.Context(), there)
		if !errors.Is(err, core.ErrUnavailable) {
			t.Fatalf("on the frozen primary: %v", err)
		}
		return strings.Contains(err.Error(), "breaker")
	})
	handOff(t, locks, locks, here)
	testserver.Receive(t, lost.Context().Done())
	outlast(t, liveness/2, kept)

	sick.Primary.Thaw()
	reconnect(t, there, locks)
	for node := testserver.Receive(t, opened); ; node = <-opened {
		if node != sick.Primary.Addr {
			t.Errorf("the breaker of %s opened", node)
		}
		if len(opened) == 0 {
			break
		}
	}
}

func TestManyLocksStayHeldThroughOneEndpointThatEnforcesSlots(t *testing.T) {
	t.Parallel()
	const liveness = 2 * time.Second
	node := testserver.StartCluster(t, 1, false).Shards[0].Primary
	locks := locktest.Client(t, node.Client(t), core.WithLivenessTimeout(liveness))
	var leases []*core.Lease
	for i := range 200 {
		leases = append(leases, acquire(t, locks, strconv.Itoa(i)))
	}
	outlast(t, liveness, leases...)
	refused := node.Info(t, "errorstat_CROSSSLOT")
	outlast(t, 2*liveness, leases...)
	if now := node.Info(t, "errorstat_CROSSSLOT"); refused == "" || now != refused {
		t.Errorf("CROSSSLOT errors went from %q to %q, want a few at first and then none", refused, now)
	}
	for _, lease := range leases {
		release(t, lease)
	}
	exercise(t, locks, locktest.Client(t, node.Client(t)))
}
