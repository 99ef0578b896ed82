package redisstore

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/internal/background"
	"github.com/queuedlock/qlock/internal/redisx"
)

// Commands go through the user's client, with its hooks, its limits and its
// handling of failovers. But the application can keep every connection of that
// pool busy for longer than a lease lasts. A batch that finds it so goes through
// a spare client instead, which has the same options and a pool of its own.

const (
	// poolWait is how long a batch waits for a connection of a full pool.
	poolWait = 10 * time.Millisecond
	// spareLife is how long one spare client is used. It is short because Sentinel's
	// switch of primary closes only the connections of the user's client.
	spareLife = time.Second
)

// whilePoolHasRoom returns a context that ends once it finds the pool of client
// full. The driver heeds that only while it waits for a connection, so a command
// that is already sent still gets its reply.
func whilePoolHasRoom(client *redis.Client) (context.Context, context.CancelFunc) {
	ctx, cancel := context.WithCancel(context.Background())
	var check func()
	check = func() {
		stats := client.PoolStats()
		if int(stats.TotalConns)-int(stats.IdleConns) >= client.Options().PoolSize {
			cancel()
		} else if ctx.Err() == nil {
			time.AfterFunc(poolWait, check)
		}
	}
	first := time.AfterFunc(poolWait, check)
	return ctx, func() {
		first.Stop()
		cancel()
	}
}

// noConnection reports whether a command failed for want of a free connection.
func noConnection(cmd *redis.StringCmd) bool {
	err := cmd.Err()
	return errors.Is(err, context.Canceled) || redisx.IsPoolFull(err)
}

// spare holds a node's spare client, while it has one.
type spare struct {
	mu     sync.Mutex
	client *redis.Client
	users  *sync.WaitGroup
}

// borrow returns a client that reaches what like does, and a function to call
// when done with it. The client is closed after spareLife, or when life ends.
func (s *spare) borrow(life context.Context, like *redis.Client) (*redis.Client, func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.client == nil {
		s.client, s.users = redis.NewClient(redisx.OwnOptions(like)), new(sync.WaitGroup)
		go s.retire(life, s.client, s.users)
	}
	s.users.Add(1)
	return s.client, s.users.Done
}

func (s *spare) retire(life context.Context, client *redis.Client, users *sync.WaitGroup) {
	background.Sleep(life, spareLife)
	s.mu.Lock()
	s.client = nil
	s.mu.Unlock()
	users.Wait()
	_ = client.Close()
}
