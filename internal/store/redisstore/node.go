package redisstore

import (
	"cmp"
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// node is one primary. It implements [dispatch.Node].
type node struct {
	store *Store
	name  string
	// primary is the node's own client in a cluster, and otherwise nil.
	primary    atomic.Pointer[redis.Client]
	dispatcher *dispatch.Dispatcher
	subscriber *subscriber
	spare      spare
	history    history
	probe      probe
	module     moduleState
	// reconnecting says that a goroutine of reconnect runs.
	reconnecting atomic.Bool
}

func (s *Store) newNode(primary *redis.Client) *node {
	n := &node{store: s, name: s.address()}
	if primary != nil {
		n.name = primary.Options().Addr
		n.primary.Store(primary)
	}
	n.dispatcher, n.subscriber = dispatch.New(n.name, n, s.config.Dispatch), &subscriber{node: n}
	return n
}

// call is a dispatched call, and the key that it works on.
type call struct {
	*dispatch.Call
	key string
}

func (c call) isBestEffort() bool { return store.IsBestEffort(c.Context()) }

// Apply implements [dispatch.Node].
func (n *node) Apply(batch []*dispatch.Call) {
	calls := make([]call, len(batch), len(batch)+1)
	for i, c := range batch {
		calls[i] = call{c, n.keyOf(c.Op)}
	}
	if echo := n.subscriber.echoIfDue(); echo != nil {
		// An echo touches no key. With one of the batch's it needs no script call of its own.
		calls = append(calls, call{echo, calls[0].key})
	}
	attempt := batchAttempt{node: n, calls: calls, byModule: n.module.inUse.Load()}
	attempt.complete()
}

// Suspect implements [dispatch.Node].
func (n *node) Suspect() { n.store.reloadSlots() }

func (n *node) keyOf(op store.Op) string {
	if echo, ok := op.(store.Echo); ok {
		return n.store.keys.channel(echo.Client) + n.subscriber.shardTag() // a key in one of this node's slots
	}
	return n.store.keys.of(op)
}

// isStandIn reports whether n takes a cluster's calls until their primaries are known.
func (n *node) isStandIn() bool { return n.store.target.Cluster != nil && n.primary.Load() == nil }

// forward loads a cluster's slots, which Submit must not wait for, and passes
// calls to their own nodes. It returns those that it could not pass on.
func (n *node) forward(calls []call) ([]call, error) {
	if err := n.store.nodes.Load(context.Background()); err != nil {
		return calls, err
	}
	for i, c := range calls {
		owner := n.store.route(c.Op)
		if owner == n {
			return calls[i:], errors.New("no primary serves the key")
		}
		owner.dispatcher.Submit(dispatch.NewCall(c.Context(), c.Op, c.Finish))
	}
	return nil, nil
}

// direct returns the client that reaches this very primary.
func (n *node) direct() redis.UniversalClient {
	if primary := n.primary.Load(); primary != nil {
		return primary
	}
	return n.store.target.Client
}

// pool returns the driver's client whose connections the node uses, if that is known.
func (n *node) pool() *redis.Client { return cmp.Or(n.primary.Load(), n.store.target.Single) }

// tagOf returns a hash tag that belongs to a primary, so that its shard channels
// live there, or "" if it serves no slot. Every client finds the same one: the
// lowest number.
func (s *Store) tagOf(primary *redis.Client) string {
	const attempts = 1 << 18 // enough to hit any one of the 16,384 slots
	for i := range attempts {
		owner, err := s.target.Cluster.MasterForKey(context.Background(), strconv.Itoa(i))
		if err != nil {
			break
		}
		if owner == primary {
			return "{" + strconv.Itoa(i) + "}"
		}
	}
	return ""
}
