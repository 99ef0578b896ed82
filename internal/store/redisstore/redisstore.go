// Package redisstore keeps locks in Redis. It alone knows their keys and the
// script that changes them.
//
// Each primary is a [node], with a dispatcher that brings it batches and a
// [subscriber] for notifications. A [batchAttempt] encodes a batch, runs the
// script in the lua directory or the module's command, and decodes the replies.
package redisstore

import (
	"context"
	"sync"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/logging"
	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
	"github.com/queuedlock/qlock/internal/store/dispatch"
)

// Config sets up a [Store].
type Config struct {
	Prefix string
	Client string
	Logger *zap.Logger
	// Dispatch has the listener and the timing. The store sets its Done.
	Dispatch dispatch.Config

	// Replicas must confirm a grant or a renewal before it is reported.
	Replicas int
	// Quarantine bars grants after a sign that a server has lost data.
	Quarantine store.Quarantine
	// Clock, if set, replaces the server's clock and its quarantine. It is for tests.
	Clock store.Clock
}

// Store implements [store.Store] on a Redis server, Sentinel group or cluster.
type Store struct {
	config                 Config
	listener               store.Listener
	keys                   keyspace
	channelsArg, clientArg any // the channels' prefix and the client's id, boxed once
	target                 redisx.Target
	direct                 *redisx.Direct
	nodes                  *redisx.Nodes[node]
	endpoint               endpoint
	// hasConnectHooks is that of target, which is too slow to ask for each call.
	hasConnectHooks bool

	life          context.Context // ends with Close
	stop          context.CancelFunc
	misconfigured *zap.Logger

	mu         sync.Mutex
	namespaces []string
}

// New returns a store on rdb. It does no I/O.
func New(rdb redis.UniversalClient, config Config) (*Store, error) {
	target, err := redisx.Identify(rdb)
	if err != nil {
		return nil, err
	}
	s := &Store{config: config, listener: config.Dispatch.Listener, keys: keyspace(config.Prefix), target: target}
	s.misconfigured = logging.Misconfigured(config.Logger, logging.Once)
	s.hasConnectHooks = target.HasConnectHooks()
	s.life, s.stop = context.WithCancel(context.Background())
	s.channelsArg, s.clientArg, s.direct = s.keys.channel(""), config.Client, redisx.NewDirect(target, s.life.Done())
	s.config.Dispatch.Done = s.life.Done()
	s.nodes = redisx.NewNodes(target.Cluster, s.newNode)
	return s, nil
}

// Submit implements [store.Store].
func (s *Store) Submit(ctx context.Context, op store.Op, done func(store.Result, error)) store.Pending {
	n := s.route(op)
	return n.dispatcher.Submit(n.newCall(ctx, op, done))
}

// route returns the node that serves op.
func (s *Store) route(op store.Op) *node {
	if !s.nodes.Loaded() {
		return s.nodes.First
	}
	n, primary := s.nodes.Of(s.keys.of(op))
	// The driver makes a new client for a node that left and came back.
	n.primary.Store(primary)
	return n
}

// reloadSlots has a cluster client look at the slots again, in the background.
func (s *Store) reloadSlots() {
	if s.nodes.Loaded() {
		s.target.Cluster.ReloadState(context.Background())
	}
}

// Listen implements [store.Store].
func (s *Store) Listen(namespace string) {
	s.mu.Lock()
	s.namespaces = append(s.namespaces, namespace)
	s.mu.Unlock()
	for _, n := range s.nodes.All() {
		n.subscriber.addChannels()
	}
}

// channels lists the plain channels that this client listens on.
func (s *Store) channels() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	channels := []string{s.keys.channel(s.config.Client)}
	for _, namespace := range s.namespaces {
		channels = append(channels, s.keys.channel("@"+namespace))
	}
	return channels
}

// Close implements [store.Store].
func (s *Store) Close() { s.stop() }
