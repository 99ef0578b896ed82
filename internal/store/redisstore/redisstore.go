// Package redisstore keeps locks in Redis. It alone knows their keys and the
// script that changes them.
//
// Each primary is a [node] with a circuit breaker, a subscription for notices,
// and two lanes that batch operations: one for renewals, one for the rest.
package redisstore

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/internal/redisx"
	"github.com/queuedlock/qlock/internal/store"
)

// Config sets up a [Store].
type Config struct {
	Prefix   string
	Client   string
	Listener store.Listener
	Logger   *zap.Logger
	Liveness time.Duration

	// A call fails after Timeout without an answer. The breaker opens after
	// Failures such calls in a row, and lets one through after Cooldown.
	Timeout, Cooldown time.Duration
	Failures          int

	// Replicas must confirm a grant or a renewal before it is reported.
	Replicas int
	// Quarantine bars grants for Liveness after a restart or a promotion.
	Quarantine bool
	// Clock, if set, replaces the server's. It is for tests.
	Clock func() store.Time
}

// Store implements [store.Store] on a Redis server, Sentinel group or cluster.
type Store struct {
	Config
	keys keyspace
	rdb  redis.UniversalClient
	// single and cluster are the driver's client behind rdb. At most one is set.
	single  *redis.Client
	cluster *redis.ClusterClient

	// first is the only node or, in a cluster, the one that calls take until
	// the slots are known.
	first *node
	// routed says that the slots are known, so that routing does no I/O.
	routed   atomic.Bool
	endpoint endpoint

	life     context.Context // ends with Close
	stop     context.CancelFunc
	warnDeaf sync.Once

	mu         sync.Mutex
	nodes      map[string]*node // by address
	namespaces []string
}

// New returns a store on rdb. It does no I/O.
func New(rdb redis.UniversalClient, config Config) (*Store, error) {
	target, err := redisx.Identify(rdb)
	if err != nil {
		return nil, err
	}
	s := &Store{
		Config: config, keys: keyspace(config.Prefix),
		rdb: target.Client, single: target.Single, cluster: target.Cluster, nodes: map[string]*node{},
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.first = newNode(s, s.address(), nil)
	return s, nil
}

// Submit implements [store.Store].
func (s *Store) Submit(ctx context.Context, op *store.Op, done func(store.Result, error)) {
	c := &call{ctx: ctx, op: op, key: s.keys.of(op), done: done}
	s.route(c.key).submit(c)
}

// route returns the node that serves key.
func (s *Store) route(key string) *node {
	if !s.routed.Load() {
		return s.first
	}
	primary, err := s.cluster.MasterForKey(context.Background(), key)
	if err != nil {
		return s.first
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	addr := primary.Options().Addr
	n := s.nodes[addr]
	if n == nil {
		n = newNode(s, addr, primary)
		s.nodes[addr] = n
	}
	// The driver makes a new client for a node that left and came back.
	n.primary.Store(primary)
	return n
}

// reroute has a cluster client look at the slots again, in the background.
func (s *Store) reroute() {
	if s.routed.Load() {
		s.cluster.ReloadState(context.Background())
	}
}

// Listen implements [store.Store].
func (s *Store) Listen(namespace string) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.namespaces = append(s.namespaces, namespace)
	s.first.ear.resubscribe()
	for _, n := range s.nodes {
		n.ear.resubscribe()
	}
}

// channels lists the plain channels that this client listens on.
func (s *Store) channels() []string {
	s.mu.Lock()
	defer s.mu.Unlock()
	channels := []string{s.keys.channel(s.Client)}
	for _, namespace := range s.namespaces {
		channels = append(channels, s.keys.channel("@"+namespace))
	}
	return channels
}

// Close implements [store.Store].
func (s *Store) Close() { s.stop() }

// bounded runs f, which the driver may not interrupt, until ctx ends.
func bounded[T any](ctx context.Context, f func() (T, error)) (zero T, _ error) {
	type outcome struct {
		value T
		err   error
	}
	done := make(chan outcome, 1)
	go func() {
		value, err := f()
		done <- outcome{value, err}
	}()
	select {
	case o := <-done:
		if o.err == nil {
			return o.value, nil
		}
		if ctx.Err() == nil {
			return zero, classify(o.err)
		}
	case <-ctx.Done():
	}
	return zero, ctx.Err()
}
