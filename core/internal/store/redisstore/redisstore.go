// Package redisstore keeps locks in Redis. It alone knows their keys and the
// script that changes them.
//
// Each primary is a [node] with a circuit breaker, a subscription for notices,
// and two lanes that batch operations: one for renewals, one for the rest.
package redisstore

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"sync"
	"sync/atomic"
	"time"

	"github.com/redis/go-redis/v9"
	"go.uber.org/zap"

	"github.com/queuedlock/qlock/core/internal/store"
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
	keys    keyspace
	rdb     redis.UniversalClient
	cluster *redis.ClusterClient // rdb, if it is one

	// first is the only node or, in a cluster, the one that calls take until
	// the slots are known.
	first *node
	// routed says that the slots are known, so that routing does no I/O.
	routed atomic.Bool
	// slotted says that one script call cannot mix keys.
	slotted atomic.Bool

	life     context.Context // ends with Close
	stop     context.CancelFunc
	warnDeaf sync.Once

	mu         sync.Mutex
	nodes      map[string]*node // by address
	namespaces []string
}

// New returns a store on rdb. It does no I/O.
func New(rdb redis.UniversalClient, config Config) (*Store, error) {
	if v := reflect.ValueOf(rdb); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, errors.New("the Redis client is nil")
	}
	s := &Store{Config: config, keys: keyspace(config.Prefix), rdb: rdb, nodes: map[string]*node{}}
	switch rdb := rdb.(type) {
	case *redis.Ring:
		return nil, errors.New("a redis.Ring moves keys when a shard is down, which would grant a lock twice")
	case *redis.MultiDBClient:
		return nil, errors.New("a redis.MultiDBClient switches between databases, which would grant a lock twice")
	case *redis.ClusterClient:
		s.cluster = rdb
		s.slotted.Store(true)
	}
	s.life, s.stop = context.WithCancel(context.Background())
	s.first = newNode(s, address(rdb), nil)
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

// unavailable marks err as an outage. Only its text is kept: a hung Redis can
// surface as context.DeadlineExceeded, which must not pass for the caller's.
func unavailable(err error) error { return fmt.Errorf("%w: %s", store.ErrUnavailable, err.Error()) }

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
			return zero, unavailable(o.err)
		}
	case <-ctx.Done():
	}
	return zero, ctx.Err()
}
