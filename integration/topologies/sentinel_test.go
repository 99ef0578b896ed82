package topologies

import (
	"testing"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/internal/testing/locktest"
	"github.com/queuedlock/qlock/internal/testing/testserver"
)

func TestTheSameClientsWorkThroughASentinelFailover(t *testing.T) {
	t.Parallel()
	for name, failover := range map[string]func(*testserver.Sentinel, testing.TB){
		"the primary is killed":       (*testserver.Sentinel).Crash,
		"the old primary stays alive": (*testserver.Sentinel).Failover,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			group := testserver.StartSentinel(t)
			connect := func() *core.Client {
				options := &redis.FailoverOptions{MasterName: testserver.SentinelGroup, SentinelAddrs: []string{group.Addr}}
				return locktest.Client(t, closing(t, redis.NewFailoverClient(options)), patient, core.WithoutQuarantine())
			}
			a, b := connect(), connect()
			handOffByNotification(t, a, b, "k", group.Primary)
			holder := acquire(t, a, "k")
			w := enqueue(t, b, "k")
			group.Replica.AwaitSync(t, group.Primary)

			failover(group, t)
			for _, locks := range []*core.Client{a, b} {
				probe := locks.Identity().ID
				testserver.Eventually(t, "the client reaches the new primary", func() bool {
					_, _ = locks.TryAcquire(t.Context(), probe)
					return group.Primary.Do(t, "exists", key(probe)) == "1"
				})
			}
			reached := time.Now()
			next := passOn(t, holder, w)
			if took := time.Since(reached); took > 2*time.Second {
				t.Errorf("the first hand-off took %v", took)
			}
			release(t, next)
			handOffByNotification(t, b, a, "k", group.Primary)
			handOffByNotification(t, a, b, "k", group.Primary)
		})
	}
}
