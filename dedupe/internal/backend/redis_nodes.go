package backend

import (
	"context"
	"runtime"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/bounded"
	"github.com/queuedlock/qlock/internal/redisx"
)

// task is one command on its way.
type task = bounded.Task[[]byte]

// node is one Redis server.
type node struct {
	runner *bounded.Runner[[]byte]
	// down says that it has stopped answering, and that a probe is running.
	down atomic.Bool
}

func newNodes(target redisx.Target, timeout time.Duration, closed <-chan struct{}) *redisx.Nodes[node] {
	// Commands beyond the pool's size would wait in go-redis, where that time cannot
	// be told from the server's.
	poolSize := 10 * runtime.GOMAXPROCS(0) // its default
	switch {
	case target.Single != nil:
		poolSize = target.Single.Options().PoolSize
	case target.Cluster != nil:
		poolSize = target.Cluster.Options().PoolSize
	}
	// While its server answers others, a command may be waiting for a connection that
	// the application uses. But it may also have one that is dead.
	const maxTimeouts = 5
	config := bounded.Config{
		Limit: max(poolSize, 1), Timeout: timeout, MaxTimeouts: maxTimeouts,
		IsAnswer: redisx.IsReply, IsOutage: isOutage, Done: closed,
	}
	newNode := func(*redis.Client) *node { return &node{runner: bounded.NewRunner[[]byte](config)} }
	return redisx.NewNodes(target.Cluster, newNode)
}

// submit queues t for key's node. finish also learns which node that was.
func (s *onRedis) submit(key string, t *task, finish func(*node, reply)) {
	if !s.clustered || s.nodes.Loaded() {
		n, _ := s.nodes.Of(key)
		t.Finish = func(raw []byte, err error) { finish(n, reply{raw, err}) }
		n.runner.Submit(t)
		return
	}
	s.nodes.First.runner.Submit(&task{
		Values: t.Values,
		Run:    func(ctx context.Context) ([]byte, error) { return nil, s.nodes.Load(ctx) },
		Finish: func(_ []byte, err error) {
			if err != nil {
				finish(s.nodes.First, reply{err: err})
			} else {
				s.submit(key, t, finish)
			}
		},
	})
}
