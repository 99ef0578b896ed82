package testserver

import (
	"cmp"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
)

const (
	slots = 16384
	// busOffset is how far above a node's port its cluster bus listens.
	busOffset = 10000
	// patientNodes keeps a busy machine from causing a failover, in milliseconds.
	patientNodes = "120000"
)

// Cluster is a Redis Cluster, which starts no failover unless it is told to.
type Cluster struct {
	Shards []*Shard

	moved map[int]*Shard // the slots that have left their first shard
	first []*Shard       // those that were given slots at the start
}

// Shard is a primary, and its replica if it has one. They swap with each failover.
type Shard struct{ Primary, Replica *Redis }

// StartCluster runs n primaries that share the slots evenly, until the test ends.
func StartCluster(tb testing.TB, n int, withReplicas bool) *Cluster {
	tb.Helper()
	c := &Cluster{moved: map[int]*Shard{}}
	for i := range n {
		shard := &Shard{Primary: startNode(tb)}
		words := []string{"cluster", "addslots"}
		for slot := range slots {
			if slot*n/slots == i {
				words = append(words, strconv.Itoa(slot))
			}
		}
		shard.Primary.Do(tb, words...)
		shard.Primary.Do(tb, "cluster", "set-config-epoch", strconv.Itoa(i+1))
		if withReplicas {
			shard.Replica = startNode(tb)
		}
		c.Shards = append(c.Shards, shard)
	}
	c.first = slices.Clone(c.Shards)
	c.join(tb, c.Shards...)
	return c
}

// AddShard adds a shard without slots.
func (c *Cluster) AddShard(tb testing.TB) *Shard {
	tb.Helper()
	shard := &Shard{Primary: startNode(tb)}
	if c.Shards[0].Replica != nil {
		shard.Replica = startNode(tb)
	}
	c.Shards = append(c.Shards, shard)
	c.join(tb, shard)
	return shard
}

func startNode(tb testing.TB) *Redis {
	tb.Helper()
	return startRedisAt(tb, quietAddr(tb), "--cluster-enabled", "yes", "--cluster-node-timeout", patientNodes,
		"--cluster-require-full-coverage", "no", "--cluster-allow-replica-migration", "no",
		"--repl-ping-replica-period", "1", "--"+promptSync[0], promptSync[1])
}

func startRedisAt(tb testing.TB, addr string, args ...string) *Redis {
	tb.Helper()
	r := &Redis{Addr: addr, binary: redisBinary(tb), dir: tb.TempDir(), args: moduleArgs(tb, args)}
	if err := r.launch(); err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(r.Kill)
	return r
}

func redisBinary(tb testing.TB) string {
	tb.Helper()
	binary, err := exec.LookPath(cmp.Or(os.Getenv("QLOCK_REDIS_SERVER"), "redis-server"))
	if err != nil {
		tb.Fatalf("%v: install redis-server, or run make test", err)
	}
	return binary
}

// join introduces every node to every other, which is quicker than gossip.
func (c *Cluster) join(tb testing.TB, shards ...*Shard) {
	tb.Helper()
	nodes := c.Nodes()
	for i, node := range nodes {
		for _, other := range nodes[:i] {
			node.Do(tb, "cluster", "meet", "127.0.0.1", portOf(other.Addr))
		}
	}
	for _, shard := range shards {
		if shard.Replica != nil {
			id := shard.Primary.nodeID(tb)
			Eventually(tb, "the replica knows its primary", func() bool { return shard.Replica.try("cluster", "replicate", id).Err() == nil })
		}
	}
	c.Settle(tb)
}

// Settle waits until every node knows every other's role and slots, and the replicas are in step.
func (c *Cluster) Settle(tb testing.TB) {
	tb.Helper()
	for _, shard := range c.Shards {
		id := shard.Primary.nodeID(tb)
		for _, node := range c.Nodes() {
			Eventually(tb, "the cluster agrees", func() bool {
				// After a slot has moved, a deposed primary can stay on as an empty one.
				if shard.Replica != nil && shard.Replica.Info(tb, "role") == "master" {
					shard.Replica.try("cluster", "replicate", id)
				}
				// Without full coverage a node is "ok" even before it has heard who has the slots.
				view, info := node.Do(tb, "cluster", "nodes"), node.Do(tb, "cluster", "info")
				return strings.Contains(view, id) && (shard.Replica == nil || strings.Contains(view, "slave "+id)) &&
					infoField(info, "cluster_state") == "ok" && infoField(info, "cluster_slots_assigned") == strconv.Itoa(slots)
			})
		}
		if shard.Replica != nil {
			shard.Replica.AwaitSync(tb, shard.Primary)
		}
	}
}

// Nodes returns every server.
func (c *Cluster) Nodes() (nodes []*Redis) {
	for _, shard := range c.Shards {
		if nodes = append(nodes, shard.Primary); shard.Replica != nil {
			nodes = append(nodes, shard.Replica)
		}
	}
	return nodes
}

// Addrs returns every server's address.
func (c *Cluster) Addrs() (addrs []string) {
	for _, node := range c.Nodes() {
		addrs = append(addrs, node.Addr)
	}
	return addrs
}

// Slot returns the slot of key.
func (c *Cluster) Slot(tb testing.TB, key string) int {
	tb.Helper()
	slot, _ := strconv.Atoi(c.Shards[0].Primary.Do(tb, "cluster", "keyslot", key))
	return slot
}

// Owner returns the shard that serves slot.
func (c *Cluster) Owner(slot int) *Shard {
	if shard := c.moved[slot]; shard != nil {
		return shard
	}
	return c.first[slot*len(c.first)/slots]
}

// Crash kills the primary of shard, and waits until the others have noticed by
// themselves and promoted its replica.
func (c *Cluster) Crash(tb testing.TB, shard *Shard) {
	tb.Helper()
	shard.Primary.Kill()
	c.setNodeTimeout(tb, shard.Primary, "1500")
	shard.awaitPromotion(tb)
	c.setNodeTimeout(tb, shard.Replica, patientNodes)
}

func (c *Cluster) setNodeTimeout(tb testing.TB, dead *Redis, millis string) {
	tb.Helper()
	for _, node := range c.Nodes() {
		if node != dead {
			node.Do(tb, "config", "set", "cluster-node-timeout", millis)
		}
	}
}

// Failover has the shard's replica promoted at once, whether the primary is
// alive or not.
func (s *Shard) Failover(tb testing.TB) {
	tb.Helper()
	Eventually(tb, "the replica is elected", func() bool {
		return s.Replica.Info(tb, "role") == "master" || s.Replica.try("cluster", "failover", "takeover").Err() == nil
	})
	s.awaitPromotion(tb)
}

func (s *Shard) awaitPromotion(tb testing.TB) {
	tb.Helper()
	s.Primary, s.Replica = s.Replica, s.Primary
	Eventually(tb, "the replica is promoted", func() bool { return s.Primary.Info(tb, "role") == "master" })
}

func (r *Redis) nodeID(tb testing.TB) string {
	tb.Helper()
	return r.Do(tb, "cluster", "myid")
}

// lastPort starts at random, so that test binaries rarely try the same ports.
var lastPort = func() *atomic.Int64 {
	var port atomic.Int64
	port.Store(rand.Int64N(busOffset))
	return &port
}()

// quietAddr returns a free address whose cluster bus is free too. Both ports
// are below those that the kernel hands out.
func quietAddr(tb testing.TB) string {
	tb.Helper()
	free := func(port int64) (string, bool) {
		addr := "127.0.0.1:" + strconv.FormatInt(port, 10)
		l, err := net.Listen("tcp", addr)
		return addr, err == nil && l.Close() == nil
	}
	for range 100 {
		port := busOffset + lastPort.Add(1)%busOffset
		_, busFree := free(port + busOffset)
		if addr, ok := free(port); ok && busFree {
			return addr
		}
	}
	tb.Fatal("found no free port")
	return ""
}
