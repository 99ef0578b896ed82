package faults

import (
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/queuedlock/qlock/internal/testing/testserver"
)

const downtime = 250 * time.Millisecond

func single(t *testing.T) topology {
	// Each write reaches the kernel before its reply, so SIGKILL loses none.
	server := testserver.StartRedis(t, "--appendonly", "yes", "--appendfsync", "no", "--auto-aof-rewrite-min-size", "4mb")
	return topology{
		endpoint: endpoint{Addrs: []string{server.Addr}},
		servers:  []*testserver.Redis{server},
		faults: []fault{
			{"restart with data", func(*run) {
				server.Kill()
				time.Sleep(downtime)
				server.Start(t)
			}},
			// Deleting keys leaves no sign, and every holder lives to renew a lease that Redis forgot.
			{"FLUSHALL", func(r *run) {
				r.awaitProgress()
				r.overlapping(func() { server.Do(t, "flushall") })
			}},
			{"restart without data", func(r *run) {
				r.losing(everyLock, func() {
					server.Kill()
					time.Sleep(downtime)
					server.Wipe(t)
					server.Start(t)
				})
			}},
		},
	}
}

// evicting has the policy of most managed services.
func evicting(t *testing.T) topology {
	server := testserver.StartRedis(t, "--maxmemory-policy", "volatile-lru")
	rdb, filler := server.Client(t), strings.Repeat("x", 32<<10)
	limit := func(bytes int) { server.Do(t, "config", "set", "maxmemory", strconv.Itoa(bytes)) }
	return topology{
		endpoint: endpoint{Addrs: []string{server.Addr}},
		servers:  []*testserver.Redis{server},
		faults: []fault{
			{"eviction of every key", func(r *run) {
				r.losing(everyLock, func() {
					limit(1)
					limit(0)
				})
			}},
			{"evictions that go on", func(r *run) {
				r.losing(everyLock, func() {
					limit(server.Count(t, "used_memory") + 8*len(filler))
					defer limit(0)
					for i, start := 0, time.Now(); time.Since(start) < 2*liveness; i++ {
						rdb.Set(t.Context(), "filler"+strconv.Itoa(i), filler, liveness) // it may be refused
						time.Sleep(5 * time.Millisecond)
					}
				})
			}},
		},
	}
}

func sentinel(t *testing.T) topology {
	group := testserver.StartSentinel(t)
	return topology{
		endpoint: endpoint{Addrs: []string{group.Addr}, MasterName: testserver.SentinelGroup},
		servers:  []*testserver.Redis{group.Primary, group.Replica},
		faults: []fault{
			{"Sentinel failover from a dead primary", func(r *run) {
				r.lagging(everyLock, group.Primary, group.Replica, func() {
					group.Primary.Kill()
					group.Failover(t)
				})
				group.Replica.Wipe(t)
				group.Replica.Start(t)
				group.Replica.Follow(t, group.Primary)
			}},
			// The old primary goes on granting and renewing leases for the workers that still reach it.
			{"Sentinel failover from a live primary", func(r *run) {
				r.overlapping(func() {
					group.Failover(t)
					group.Replica.Follow(t, group.Primary)
				})
			}},
		},
	}
}

func cluster(t *testing.T) topology {
	c := testserver.StartCluster(t, 2, true)
	slots := map[string]int{}
	slot := func(lock string) int {
		if _, known := slots[lock]; !known {
			slots[lock] = c.Slot(t, "qlock:l:"+lock)
		}
		return slots[lock]
	}
	return topology{
		endpoint: endpoint{Addrs: c.Addrs()},
		servers:  c.Nodes(),
		faults: []fault{
			{"cluster failover", func(r *run) {
				shard, served := c.Shards[r.IntN(len(c.Shards))], map[string]bool{}
				for _, lock := range r.lockNames() {
					served[lock] = c.Owner(slot(lock)) == shard
				}
				r.lagging(func(lock string) bool { return served[lock] }, shard.Primary, shard.Replica, func() {
					shard.Primary.Kill()
					shard.Failover(t)
				})
				shard.Replica.Start(t)
				c.Settle(t)
			}},
			{"slot migration", func(r *run) { migrate(r, c, slot) }},
		},
	}
}

// migrate moves the slots of one lock of each kind, and lingers at every step.
func migrate(r *run, c *testserver.Cluster, slot func(lock string) int) {
	slots := map[int]bool{slot("sparse:{0}"): true, slot("sparse:{1}"): true}
	for _, kind := range []string{"mutex", "semaphore", "readers", "job", "tenure"} {
		if locks := slices.DeleteFunc(r.lockNames(), func(lock string) bool { return family(lock) != kind }); len(locks) > 0 {
			slots[slot(locks[r.IntN(len(locks))])] = true
		}
	}
	var moves []*testserver.Migration
	for s := range slots {
		to := c.Shards[0]
		if c.Owner(s) == to {
			to = c.Shards[1]
		}
		moves = append(moves, c.BeginMigration(r.t, s, to))
	}
	time.Sleep(outage)
	for _, move := range moves {
		move.MoveKeys(r.t)
	}
	time.Sleep(downtime)
	for _, move := range moves {
		move.Finish(r.t)
	}
	c.Settle(r.t)
}
