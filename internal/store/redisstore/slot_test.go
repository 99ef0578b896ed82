package redisstore

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/redisstore/wire"
	"github.com/queuedlock/qlock/internal/store/storetest"
	"github.com/queuedlock/qlock/internal/testing/expect"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestOnACluster(t *testing.T) {
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: testserver.StartCluster(t, 1, false).Addrs()})
	t.Cleanup(func() { _ = rdb.Close() })

	t.Run("conformance", func(t *testing.T) { storetest.Run(t, opener(rdb)) })
	ctx := t.Context()
	t.Run("sameSlotKey finds one", rapid.MakeCheck(func(t *rapid.T) {
		key := "p:l:" + rapid.StringMatching(`[{}a-c]{0,6}.{0,3}`).Draw(t, "name")
		want, err := rdb.ClusterKeySlot(ctx, key).Result()
		if other := sameSlotKey(key); err != nil || rdb.ClusterKeySlot(ctx, other).Val() != want || !strings.HasPrefix(other, key+"\x00") {
			t.Fatalf("for %q it gives %q (%v)", key, other, err)
		}
	}))
}

// Once a script has tried a command on two slots, Valkey 9.1.0 refuses every script until its restart.
func TestACheckWithoutAHashTagTriesNoCommandOnTwoSlots(t *testing.T) {
	cluster := testserver.StartCluster(t, 1, false)
	rdb := redis.NewClusterClient(&redis.ClusterOptions{Addrs: cluster.Addrs()})
	t.Cleanup(func() { _ = rdb.Close() })
	for _, prefix := range []keyspace{"qlock", "{}empty"} {
		// These are the arguments for a primary that the client, after a failover, knows no slot of.
		key := prefix.lock("a")
		verb, id, params := wire.EncodeOp(store.Inspect{Lock: "a", Count: 1})
		expect.OK(t, rdb.Eval(t.Context(), script, []string{key}, verb, id, params, prefix.channel(""), noPass,
			"", "", sameSlotKey(key), prefix.record(), 1, false, "one", 0, "").Err())
		// The one node has every slot, so it has no other reason to reject a command.
		if stats := cluster.Shards[0].Primary.Info(t, "cmdstat_mget"); !strings.Contains(stats, "rejected_calls=0,") {
			t.Fatalf("with the prefix %q, MGET has the statistics %s", prefix, stats)
		}
	}
}
