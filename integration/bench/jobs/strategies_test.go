package jobs

import (
	"context"
	"math"
	"testing"
	"time"

	"github.com/go-redsync/redsync/v4"
	"github.com/redis/go-redis/v9"

	"github.com/queuedlock/qlock/core"
	"github.com/queuedlock/qlock/integration/bench/harness"
	"github.com/queuedlock/qlock/integration/jobs/fleet"
)

// strategy makes a server lock each job's key, with its locks in rdb. ctx ends
// with the run.
type strategy struct {
	name  string
	apply func(ctx context.Context, b *testing.B, rdb *redis.Client, s *fleet.Server)
}

var (
	qlock = strategy{"qlock", func(_ context.Context, b *testing.B, rdb *redis.Client, s *fleet.Server) {
		s.Locks = harness.NewLocks(b, rdb)
	}}
	ordered = strategy{"ordered", func(_ context.Context, b *testing.B, rdb *redis.Client, s *fleet.Server) {
		s.Locks, s.Policy = harness.NewLocks(b, rdb), core.PolicyOrdered
	}}
	latest = strategy{"latest", func(_ context.Context, b *testing.B, rdb *redis.Client, s *fleet.Server) {
		s.Locks, s.Policy = harness.NewLocks(b, rdb), core.PolicyLatest
	}}
	unlocked = strategy{"no-lock", func(context.Context, *testing.B, *redis.Client, *fleet.Server) {}}
	blocking = onRedsync("redsync-blocking", math.MaxInt32)
	trying   = onRedsync("redsync-try", 1)
)

// onRedsync hands a job back after so many tries, at redsync's default delays.
func onRedsync(name string, tries int) strategy {
	return strategy{name, func(ctx context.Context, _ *testing.B, rdb *redis.Client, s *fleet.Server) {
		locks, handle := harness.NewRedsync(rdb), s.Handle
		s.Handle = func(jobCtx context.Context, job fleet.Job) error {
			mutex := locks.NewMutex(job.Key, redsync.WithTries(tries), redsync.WithExpiry(time.Minute))
			if mutex.LockContext(ctx) != nil {
				return fleet.ErrPostpone
			}
			defer func() { _, _ = mutex.Unlock() }()
			return handle(jobCtx, job)
		}
	}}
}
