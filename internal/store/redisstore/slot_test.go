package redisstore

import (
	"strings"
	"testing"

	"github.com/redis/go-redis/v9"
	"pgregory.net/rapid"

	"github.com/queuedlock/qlock/internal/store/storetest"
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
