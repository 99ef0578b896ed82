// Package embedded runs an in-process Redis, so that the examples need no set-up.
// It is for demonstrations only: it is slow, and differs from Redis in details.
package embedded

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/alicebob/miniredis/v2"
	"github.com/redis/go-redis/v9"
)

// FlagUsage describes a -redis flag whose value goes to [Connect].
const FlagUsage = "`URL` of a Redis server, such as redis://localhost:6379 (default: an embedded one)"

const expiryInterval = 20 * time.Millisecond

// Redis is an in-process server whose keys expire in real time.
type Redis struct {
	// Addr is the server's host and port.
	Addr string

	server  *miniredis.Miniredis
	stop    context.CancelFunc
	expirer sync.WaitGroup
}

// StartRedis starts a server on a free loopback port.
func StartRedis() (*Redis, error) {
	server, err := miniredis.Run()
	if err != nil {
		return nil, fmt.Errorf("start the embedded Redis: %w", err)
	}
	ctx, stop := context.WithCancel(context.Background())
	r := &Redis{Addr: server.Addr(), server: server, stop: stop}
	r.expirer.Go(func() { r.expire(ctx) })
	return r, nil
}

// expire feeds the real clock to miniredis, whose keys age only when told to.
func (r *Redis) expire(ctx context.Context) {
	ticker := time.NewTicker(expiryInterval)
	defer ticker.Stop()
	for last := time.Now(); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticker.C:
			now := time.Now()
			r.server.FastForward(now.Sub(last))
			last = now
		}
	}
}

// Close stops the server.
func (r *Redis) Close() {
	r.stop()
	r.expirer.Wait()
	r.server.Close()
}

// Connect returns a client of the Redis at url, or of a new embedded one if
// url is empty. stop closes the client, and the embedded server with it.
func Connect(ctx context.Context, url string) (rdb *redis.Client, stop func(), err error) {
	if url == "" {
		server, err := StartRedis()
		if err != nil {
			return nil, nil, err
		}
		rdb = redis.NewClient(&redis.Options{Addr: server.Addr})
		return rdb, func() { _ = rdb.Close(); server.Close() }, nil
	}
	options, err := redis.ParseURL(url)
	if err != nil {
		return nil, nil, fmt.Errorf("read the Redis URL: %w", err)
	}
	rdb = redis.NewClient(options)
	if err := rdb.Ping(ctx).Err(); err != nil {
		_ = rdb.Close()
		return nil, nil, fmt.Errorf("reach Redis at %s: %w", options.Addr, err)
	}
	return rdb, func() { _ = rdb.Close() }, nil
}
