package dedupe

import (
	"context"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/redisx"
)

// node is one Redis server.
type node struct {
	queue *queue
	// down says that it has stopped answering, and that a probe is running.
	down atomic.Bool
}

// nodes finds the server of a key. Each has a queue of its own, so that a hung
// one does not hold up the commands for the others.
type nodes struct {
	cluster *redis.ClusterClient // nil for a lone server
	newNode func() *node
	// first is the lone server, or stands for a cluster whose layout is unknown.
	first     *node
	hasLayout atomic.Bool
	byAddr    sync.Map // of *node
}

func newNodes(target redisx.Target, timeout time.Duration, closed <-chan struct{}) *nodes {
	// Further commands would wait in go-redis, where that time cannot be told from
	// the server's.
	poolSize := 10 * runtime.GOMAXPROCS(0) // its default
	switch {
	case target.Single != nil:
		poolSize = target.Single.Options().PoolSize
	case target.Cluster != nil:
		poolSize = target.Cluster.Options().PoolSize
	}
	newNode := func() *node { return &node{queue: newQueue(max(poolSize, 1), timeout, closed)} }
	return &nodes{cluster: target.Cluster, newNode: newNode, first: newNode()}
}

// of returns key's node, and does no I/O.
func (ns *nodes) of(ctx context.Context, key string) *node {
	if !ns.hasLayout.Load() {
		return ns.first
	}
	primary, err := ns.cluster.MasterForKey(ctx, key)
	if err != nil {
		return ns.first
	}
	addr := primary.Options().Addr
	n, ok := ns.byAddr.Load(addr)
	if !ok {
		n, _ = ns.byAddr.LoadOrStore(addr, ns.newNode())
	}
	return n.(*node)
}

// submit queues t for key's node. finish also learns which node that was.
func (ns *nodes) submit(key string, t *task, finish func(*node, reply)) {
	if ns.cluster == nil || ns.hasLayout.Load() {
		n := ns.of(t.ctx, key)
		t.finish = func(r reply) { finish(n, r) }
		n.queue.submit(t)
		return
	}
	// The client asks for the layout when it first needs it, which can hang.
	ns.first.queue.submit(&task{
		ctx: t.ctx,
		cmd: func(ctx context.Context) ([]byte, error) {
			_, err := ns.cluster.MasterForKey(ctx, key)
			return nil, err
		},
		finish: func(r reply) {
			if r.err != nil {
				finish(ns.first, r)
				return
			}
			ns.hasLayout.Store(true)
			ns.submit(key, t, finish)
		},
	})
}
