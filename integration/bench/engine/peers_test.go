package engine

import (
	"context"
	"errors"
	"math"
	"math/rand/v2"
	"testing"
	"time"

	"github.com/bsm/redislock"
	"github.com/go-redsync/redsync/v4"
	"github.com/redis/go-redis/v9"
	"github.com/redis/rueidis"
	"github.com/redis/rueidis/rueidislock"

	"github.com/queuedlock/qlock/integration/bench/harness"
)

const (
	// peerTTL outlasts every hold and wait here, so that no peer loses a lock.
	peerTTL = time.Minute
	backOff = 10 * time.Millisecond
)

// lockFunc waits for a lock, and returns how to release it.
type lockFunc func(ctx context.Context, name string) (release func(context.Context) error, err error)

// library opens a client on addr. The client lasts as long as the session.
type library struct {
	name string
	open func(s *session, addr string) lockFunc
}

// session is the clients of one measurement.
type session struct {
	*testing.B
	closers []func()
}

func (s *session) close() {
	for i := len(s.closers) - 1; i >= 0; i-- {
		s.closers[i]()
	}
}

// Cleanup runs f when the session ends, so that no client outlives its round.
func (s *session) Cleanup(f func()) { s.closers = append(s.closers, f) }

// redis gives every goroutine a connection, which only the peers make use of.
func (s *session) redis(addr string) *redis.Client {
	rdb := redis.NewClient(&redis.Options{Addr: addr, PoolSize: 64})
	s.Cleanup(func() { _ = rdb.Close() })
	return rdb
}

// libraries has qlock first, and then its peers.
var libraries = []library{
	{"qlock", func(s *session, addr string) lockFunc {
		locks := harness.NewLocks(s, s.redis(addr))
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			lease, err := locks.Acquire(ctx, name)
			return lease.Release, err
		}
	}},
	{"redsync", func(s *session, addr string) lockFunc {
		locks := harness.NewRedsync(s.redis(addr))
		// Its default of 50 to 250 ms between tries would flatter qlock.
		delay := redsync.WithRetryDelayFunc(func(int) time.Duration { return backOff/2 + rand.N(backOff) })
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			mutex := locks.NewMutex(name, redsync.WithExpiry(peerTTL), redsync.WithTries(math.MaxInt), delay)
			return func(ctx context.Context) error {
				_, err := mutex.UnlockContext(ctx)
				return err
			}, mutex.LockContext(ctx)
		}
	}},
	{"redislock", func(s *session, addr string) lockFunc {
		locks := redislock.New(s.redis(addr))
		options := &redislock.Options{RetryStrategy: redislock.LinearBackoff(backOff)}
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			lock, err := locks.Obtain(ctx, name, peerTTL, options)
			return lock.Release, err
		}
	}},
	{"rueidislock", func(s *session, addr string) lockFunc {
		locks, err := rueidislock.NewLocker(rueidislock.LockerOption{
			ClientOption: rueidis.ClientOption{InitAddress: []string{addr}},
			KeyMajority:  1, NoLoopTracking: true, TryNextAfter: time.Second,
		})
		harness.Check(s, err)
		s.Cleanup(locks.Close)
		return func(ctx context.Context, name string) (func(context.Context) error, error) {
			_, release, err := locks.WithContext(ctx, name)
			return func(context.Context) error { release(); return nil }, err
		}
	}},
}

// floor is the least that a lock on Redis can do. It checks no owner, and cannot wait.
var floor = library{"SET NX + DEL", func(s *session, addr string) lockFunc {
	rdb := s.redis(addr)
	return func(ctx context.Context, name string) (func(context.Context) error, error) {
		set, err := rdb.SetNX(ctx, name, "1", peerTTL).Result()
		if err == nil && !set {
			err = errors.New("the key is taken")
		}
		return func(ctx context.Context) error { return rdb.Del(ctx, name).Err() }, err
	}
}}
