package topologies

import (
	"errors"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
	"go.uber.org/zap/zaptest/observer"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

// beginMove opens the migration of a key's slot to the other of two shards.
func beginMove(t *testing.T, c *testserver.Cluster, key string) *testserver.Migration {
	t.Helper()
	slot, to := c.Slot(t, key), c.Shards[0]
	if c.Owner(slot) == to {
		to = c.Shards[1]
	}
	return c.BeginMigration(t, slot, to)
}

func TestSlotMigration(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, true)
	connect := func(t *testing.T, opts ...core.ClientOption) *core.Client {
		return locktest.Client(t, clusterClient(t, c), append([]core.ClientOption{patient}, opts...)...)
	}

	// While a slot is on its way out, a script cannot bring back a key that it
	// has deleted, so a lock must change its form without that.
	t.Run("a half-moved lock keeps its holder and its line", func(t *testing.T) {
		a, b := connect(t), connect(t)
		for _, name := range append([]string{"plain"}, oddNames...) {
			holder := acquire(t, a, name)
			move := beginMove(t, c, key(name))
			holder = passOn(t, holder, enqueue(t, b, name))
			w := enqueue(t, a, name)
			move.MoveKeys(t)
			holder = passOn(t, holder, w)
			w = enqueue(t, b, name)
			move.Finish(t)
			release(t, passOn(t, holder, w))
		}
	})

	t.Run("without RESTORE a half-moved lock refuses waiters and keeps its holder", func(t *testing.T) {
		for _, node := range c.Nodes() {
			node.Do(t, "acl", "setuser", "careful", "on", ">secret", "~*", "&*", "+@all", "-restore")
		}
		options := &redis.ClusterOptions{Addrs: c.Addrs(), Username: "careful", Password: "secret"}
		locks := locktest.Client(t, closing(t, redis.NewClusterClient(options)), patient)
		holder := acquire(t, locks, "careful")
		move := beginMove(t, c, key("careful"))
		if _, err := locks.Acquire(t.Context(), "careful"); !errors.Is(err, core.ErrUnavailable) {
			t.Fatalf("got %v, want ErrUnavailable", err)
		}
		move.Finish(t)
		release(t, passOn(t, holder, enqueue(t, locks, "careful")))
	})

	t.Run("parked jobs, listings and the cache follow their slot", func(t *testing.T) {
		a, b := connect(t), connect(t)
		cache := newCaches(a, b, clusterClient(t, c))
		cache.expectLoads(t, "{moving}old", 1)
		holder := acquire(t, a, "{moving}jobs")
		await := parkJobs(t, b, "{moving}jobs")
		beginMove(t, c, "qlock:t:asynq:0").Finish(t)
		move := beginMove(t, c, "{moving}")
		for i, step := range []func(testing.TB){func(testing.TB) {}, move.MoveKeys, move.Finish} {
			step(t)
			if info := listed(t, a, "{moving}")["{moving}jobs"]; !info.Locked || info.Parked != 4 {
				t.Errorf("step %d: listed as %+v", i, info)
			}
			cache.expectLoads(t, "{moving}old", 0)
			cache.expectLoads(t, "{moving}"+strconv.Itoa(i), 1)
		}
		release(t, holder)
		await()
	})

	added := c.AddShard(t)
	t.Run("the stronger modes follow a slot to a new shard", func(t *testing.T) {
		const liveness = 3 * time.Second
		modes := map[string]core.ClientOption{"replicas": core.WithReplicas(1), "quarantine": core.WithQuarantine()}
		clients, holders := map[string]*core.Client{}, map[string]*core.Lease{}
		for mode, option := range modes {
			clients[mode] = connect(t, option, core.WithLivenessTimeout(liveness))
			holders[mode] = acquire(t, clients[mode], "{strong}"+mode)
		}
		move := c.BeginMigration(t, c.Slot(t, "{strong}"), added)
		for _, step := range []func(testing.TB){move.MoveKeys, move.Finish} {
			step(t)
			outlast(t, liveness, holders["replicas"], holders["quarantine"])
			for mode, locks := range clients {
				holders[mode] = passOn(t, holders[mode], enqueue(t, locks, "{strong}"+mode))
			}
		}
	})

	// This comes last, since it also moves a primary's record. To a server that is younger than a patient
	// client's liveness timeout, another's record looks like its own from before a restart.
	t.Run("notifications survive the move of their own channel", func(t *testing.T) {
		if !hasShardChannels(t, c) {
			t.Skip("this server has no sharded Pub/Sub")
		}
		a, b, shard := connect(t), connect(t), c.Shards[0]
		name := nameOn(t, c, shard, "listening")
		channel := func() string {
			return strings.Trim(shard.Primary.Do(t, "pubsub", "shardchannels", "qlock:c:"+b.Identity().ID+"*"), "[]")
		}
		handOffByNotification(t, a, b, name, shard.Primary)
		old := channel()
		move := beginMove(t, c, old)
		handOffByNotification(t, a, b, name, shard.Primary)
		holder := acquire(t, a, name)
		w := enqueue(t, b, name)
		move.Finish(t)
		release(t, passOn(t, holder, w))
		testserver.Eventually(t, "hand-offs use a new shard channel", func() bool {
			broadcasts := shard.Primary.Count(t, "cmdstat_publish")
			handOff(t, a, b, name)
			return channel() != "" && channel() != old && shard.Primary.Count(t, "cmdstat_publish") == broadcasts
		})
	})
}

// The move must neither find the record at the new owner already, nor pass for a loss of data.
func TestTheSlotOfAPrimarysRecordCanBeMigrated(t *testing.T) {
	t.Parallel()
	c := testserver.StartCluster(t, 2, false)
	const liveness = 3 * time.Second
	sink, logs := observer.New(zap.WarnLevel)
	connect := func() *core.Client {
		return locktest.Client(t, clusterClient(t, c), core.WithLivenessTimeout(liveness), core.WithLogger(zap.New(sink)))
	}
	for _, node := range c.Nodes() { // a server that has just started might have been restarted
		testserver.Eventually(t, "an uptime", func() bool { return node.Count(t, "uptime_in_seconds") > 1+int(liveness.Seconds()) })
	}
	during, after := connect(), connect()
	release(t, acquire(t, during, "{0}first")) // which leaves a record under the first tag, {0}
	release(t, acquire(t, after, "{0}first"))
	move := beginMove(t, c, "{0}")
	release(t, acquire(t, during, "{0}new")) // which the new owner serves
	move.Finish(t)
	release(t, acquire(t, after, "{0}first"))
	if logs.FilterMessageSnippet("lost data").Len() > 0 {
		t.Errorf("logged %v", logs.All())
	}
}
