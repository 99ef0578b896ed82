package redisx

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/redis/go-redis/v9"
)

// Nodes keeps a T for each primary, so that one that hangs need not hold up the
// commands for the others.
type Nodes[T any] struct {
	// First is for a single server. In a cluster it stands in for every primary
	// until the slots are loaded.
	First *T

	cluster *redis.ClusterClient
	newNode func(primary *redis.Client) *T
	loaded  atomic.Bool

	mu     sync.Mutex
	byAddr map[string]*T
}

// NewNodes returns the nodes of cluster, which is nil for a single server. It calls
// newNode with nil for First, and later with each primary.
func NewNodes[T any](cluster *redis.ClusterClient, newNode func(primary *redis.Client) *T) *Nodes[T] {
	return &Nodes[T]{First: newNode(nil), cluster: cluster, newNode: newNode, byAddr: map[string]*T{}}
}

// Loaded reports whether a cluster's slots are known.
func (n *Nodes[T]) Loaded() bool { return n.loaded.Load() }

// Load has the driver learn a cluster's slots, which it does when it first needs
// them. That is I/O, and can hang.
func (n *Nodes[T]) Load(ctx context.Context) error {
	_, err := n.cluster.MasterForKey(ctx, "any")
	if err == nil {
		n.loaded.Store(true)
	}
	return err
}

// Of returns the node of key and, unless that is First, its primary. It does no I/O.
func (n *Nodes[T]) Of(key string) (*T, *redis.Client) {
	if !n.Loaded() {
		return n.First, nil
	}
	primary, err := n.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return n.First, nil
	}
	n.mu.Lock()
	defer n.mu.Unlock()
	addr := primary.Options().Addr
	if n.byAddr[addr] == nil {
		n.byAddr[addr] = n.newNode(primary)
	}
	return n.byAddr[addr], primary
}

// All returns First, and the node of each primary that has been used.
func (n *Nodes[T]) All() []*T {
	n.mu.Lock()
	defer n.mu.Unlock()
	return slices.AppendSeq([]*T{n.First}, maps.Values(n.byAddr))
}

// Forget drops the node of a primary that has left the cluster.
func (n *Nodes[T]) Forget(addr string) {
	n.mu.Lock()
	defer n.mu.Unlock()
	delete(n.byAddr, addr)
}
