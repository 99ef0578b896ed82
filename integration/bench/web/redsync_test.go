package web

import (
	"github.com/go-redsync/redsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/integration/bench/harness"
)

// mutexes returns mutexes with redsync's own retry delay, and enough tries
// that no caller gives up.
func mutexes(rdb *redis.Client) func(name string) *redsync.Mutex {
	locks := harness.NewRedsync(rdb)
	return func(name string) *redsync.Mutex { return locks.NewMutex(name, redsync.WithTries(1000)) }
}
