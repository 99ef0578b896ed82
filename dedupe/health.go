package dedupe

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"
)

const (
	probeInterval = 250 * time.Millisecond
	// everyNode stands for a lone server, or a cluster whose layout is unknown.
	everyNode = ""
)

// health remembers which Redis nodes have stopped answering, so that reads do
// not each wait out the timeout. A circuit breaker would spend callers on its
// probes; here a goroutine probes instead.
type health struct {
	store   *store
	cluster *redis.ClusterClient // nil for a lone server
	closed  <-chan struct{}

	anyDown atomic.Bool // spares hits the mutex
	mu      sync.Mutex
	down    map[string]bool // by address; each has one probe running
}

// isOutage tells silence from an answer, even one such as OOM or NOPERM: those
// come at once, and some leave reads working.
func isOutage(err error) bool {
	if err == nil || errors.Is(err, redis.ErrClosed) || errors.Is(err, errUnsure) {
		return false
	}
	_, answered := errors.AsType[redis.Error](err)
	return !answered
}

func (h *health) isDown(ctx context.Context, key string) bool {
	if !h.anyDown.Load() {
		return false
	}
	h.mu.Lock()
	all, some := h.down[everyNode], len(h.down) > 0
	h.mu.Unlock()
	if all || !some {
		return all
	}
	// A node was named, so the client has the layout and this does no I/O.
	node, _ := h.nodeOf(ctx, key)
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.down[node]
}

func (h *health) nodeOf(ctx context.Context, key string) (string, error) {
	node, err := h.cluster.MasterForKey(ctx, key)
	if err != nil {
		return everyNode, err
	}
	return node.Options().Addr, nil
}

// markDown has reads skip key's node until it answers again.
func (h *health) markDown(key string, cause error) {
	node := everyNode
	if h.cluster != nil {
		// A client that has yet to learn the layout would ask for it here, and hang.
		r := h.try(probeInterval, func(ctx context.Context) ([]byte, error) {
			addr, err := h.nodeOf(ctx, key)
			return []byte(addr), err
		})
		node = string(r.raw)
	}
	if h.set(node, true) {
		h.store.log.Warn("Redis does not answer; each process loads for itself until it does", zap.Error(cause))
		go h.probe(node, key)
	}
}

// set reports whether it changed the node's state.
func (h *health) set(node string, down bool) bool {
	h.mu.Lock()
	defer h.mu.Unlock()
	changed := h.down[node] != down
	if down {
		h.down[node] = true
	} else {
		delete(h.down, node)
	}
	h.anyDown.Store(len(h.down) > 0)
	return changed
}

// probe reads the key that failed, which follows a failover as a PING would not.
func (h *health) probe(node, key string) {
	defer h.set(node, false)
	for {
		select {
		case <-h.closed:
			return
		case <-time.After(probeInterval):
		}
		if err := h.try(h.store.timeout, h.store.get(key)).err; !isOutage(err) {
			if !errors.Is(err, redis.ErrClosed) {
				h.store.log.Info("Redis answers again")
			}
			return
		}
	}
}

func (h *health) try(timeout time.Duration, cmd command) reply {
	replies := make(chan reply, 1)
	h.store.runner.start(task{context.Background(), timeout, cmd, func(r reply) { replies <- r }})
	return <-replies
}
